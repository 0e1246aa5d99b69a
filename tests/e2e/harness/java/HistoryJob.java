import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * Its state is the label of each run so far. At its start it adds its own, and writes them all to a file.
 * The arguments are the job's name, the file and the label.
 */
public final class HistoryJob {
    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(1);
        env.fromSequence(0, Long.MAX_VALUE - 1)
                .map(new History(args[1], args[2]))
                .uid("history")
                .sinkTo(new DiscardingSink<>());
        env.execute(args[0]);
    }

    private static final class History implements MapFunction<Long, Long>, CheckpointedFunction {
        private final String file;
        private final String label;

        History(String file, String label) {
            this.file = file;
            this.label = label;
        }

        @Override
        public void initializeState(FunctionInitializationContext context) throws Exception {
            var state = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("labels", String.class));
            state.add(label);
            List<String> labels = new ArrayList<>();
            state.get().forEach(labels::add);
            Files.write(Path.of(file), labels);
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) {}

        @Override
        public Long map(Long value) throws InterruptedException {
            Thread.sleep(100);
            return value;
        }
    }
}
