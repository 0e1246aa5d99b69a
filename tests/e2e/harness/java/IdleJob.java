import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.slf4j.LoggerFactory;

/** Counts slowly until it is stopped. The first argument is the job's name. */
public final class IdleJob {
    public static void main(String[] args) throws Exception {
        // Lets a test see in the JobManager's log that user code ran.
        LoggerFactory.getLogger(IdleJob.class).info("IdleJob.main was called");

        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(1);
        env.fromSequence(0, Long.MAX_VALUE - 1)
                .map(IdleJob::pause)
                .name("Pause")
                .sinkTo(new DiscardingSink<>());
        env.execute(args.length > 0 ? args[0] : "idle");
    }

    private static Long pause(Long value) throws InterruptedException {
        Thread.sleep(100);
        return value;
    }
}
