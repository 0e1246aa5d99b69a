import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * Arguments: the job's name, its behaviour, and a file whose existence cures it.
 *
 * <p>"crash" fails 5 s after each start. "stall" lets every checkpoint time out, and "stall-quietly" tolerates that.
 * "batch" has a second stage that waits for the first. "steady" just makes checkpoints.
 * "main-fails" throws from its main method once it has submitted the job.
 */
public final class SickJob {
    public static void main(String[] args) throws Exception {
        String behaviour = args[1];
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(1);
        DataStream<Long> stream = env.fromSequence(0, Long.MAX_VALUE - 1).map(new Step(behaviour, args[2]));
        if (behaviour.equals("batch")) {
            env.setRuntimeMode(RuntimeExecutionMode.BATCH);
            stream = stream.rebalance();
        } else {
            env.enableCheckpointing(3000);
        }
        if (behaviour.startsWith("stall")) {
            env.getCheckpointConfig().setCheckpointTimeout(3000);
        }
        if (behaviour.equals("stall-quietly")) {
            env.getCheckpointConfig().setTolerableCheckpointFailureNumber(Integer.MAX_VALUE);
        }
        stream.sinkTo(new DiscardingSink<>());
        if (behaviour.equals("main-fails")) {
            env.executeAsync(args[0]);
            throw new IllegalStateException("no such table");
        }
        env.execute(args[0]);
    }

    private static final class Step implements MapFunction<Long, Long>, CheckpointedFunction {
        private final String behaviour;
        private final String cure;
        private transient long started;

        Step(String behaviour, String cure) {
            this.behaviour = behaviour;
            this.cure = cure;
        }

        private boolean suffersFrom(String ailment) {
            return behaviour.startsWith(ailment) && !Files.exists(Paths.get(cure));
        }

        @Override
        public void initializeState(FunctionInitializationContext context) {
            started = System.currentTimeMillis();
        }

        @Override
        public Long map(Long value) throws InterruptedException {
            Thread.sleep(100);
            if (System.currentTimeMillis() - started > 5000 && suffersFrom("crash")) {
                throw new IllegalStateException("invoice " + value + " has no currency");
            }
            return value;
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws InterruptedException {
            if (suffersFrom("stall")) {
                Thread.sleep(4000);
            }
        }
    }
}
