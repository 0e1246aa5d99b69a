import java.lang.management.ManagementFactory;
import java.util.concurrent.TimeUnit;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.highavailability.nonha.standalone.StandaloneClientHAServices;

/**
 * Lists jobs with a new client for each call, as the Flink Kubernetes Operator does. After the first call, twice a
 * second, and at the end, prints "calls CALLS THREADS_STARTED". Exits when its input closes.
 *
 * <p>Arguments: URL SECONDS
 */
public final class ClientPerCall {
    public static void main(String[] args) throws Exception {
        Configuration config = new Configuration();
        long nextReport = System.nanoTime();
        long end = nextReport + TimeUnit.SECONDS.toNanos(Long.parseLong(args[1]));
        boolean last = false;
        for (long calls = 1; !last; calls++) {
            try (RestClusterClient<String> client =
                    new RestClusterClient<>(config, "orders", (c, e) -> new StandaloneClientHAServices(args[0]))) {
                client.listJobs().get(30, TimeUnit.SECONDS);
            }
            long now = System.nanoTime();
            last = now >= end;
            if (last || now >= nextReport) {
                long threads = ManagementFactory.getThreadMXBean().getTotalStartedThreadCount();
                System.out.println("calls " + calls + " " + threads);
                nextReport = now + TimeUnit.MILLISECONDS.toNanos(500);
            }
        }
        // Stays alive so that the last reading can be taken.
        System.out.println("done");
        System.in.read();
        System.exit(0);
    }
}
