import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.flink.api.common.JobID;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.runtime.highavailability.nonha.standalone.StandaloneClientHAServices;
import org.apache.flink.runtime.rest.FileUpload;
import org.apache.flink.runtime.rest.RestClient;
import org.apache.flink.runtime.rest.messages.*;
import org.apache.flink.runtime.rest.messages.checkpoints.CheckpointingStatisticsHeaders;
import org.apache.flink.runtime.rest.messages.taskmanager.TaskManagersHeaders;
import org.apache.flink.runtime.rest.util.RestConstants;
import org.apache.flink.runtime.webmonitor.handlers.JarUploadHeaders;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.util.ExceptionUtils;

/**
 * Calls a cluster as the Flink Kubernetes Operator does: by host name, with a new client for each call and a bounded
 * wait. Prints one JSON line for each call.
 *
 * <p>Arguments: CONFIG_FOLDER HOST PORT TIMEOUT_SECONDS CALL... A call is port-ready, overview, config, taskmanagers,
 * exceptions=JOB, checkpoints=JOB, cancel=JOB or upload=FILE.
 */
public final class OperatorCalls {
    private final Configuration config;
    private final String host;
    private final int port;
    private final int timeoutSeconds;

    private OperatorCalls(String[] args) {
        config = GlobalConfiguration.loadConfiguration(args[0]);
        host = args[1];
        port = Integer.parseInt(args[2]);
        timeoutSeconds = Integer.parseInt(args[3]);
    }

    public static void main(String[] args) throws Exception {
        OperatorCalls operator = new OperatorCalls(args);
        for (String call : List.of(args).subList(4, args.length)) {
            Map<String, Object> outcome = new LinkedHashMap<>(Map.of("call", call));
            long start = System.nanoTime();
            try {
                String[] parts = call.split("=", 2);
                outcome.put("value", operator.call(parts[0], parts[parts.length - 1]));
            } catch (Exception thrown) {
                Throwable error = thrown instanceof ExecutionException ? thrown.getCause() : thrown;
                outcome.put("error", error.getClass().getSimpleName());
                outcome.put("message", ExceptionUtils.stringifyException(error));
            }
            outcome.put("seconds", (System.nanoTime() - start) / 1e9);
            System.out.println(new ObjectMapper().writeValueAsString(outcome));
        }
        System.exit(0);
    }

    private Object call(String name, String argument) throws Exception {
        switch (name) {
            case "port-ready":
                try (Socket socket = new Socket()) {
                    socket.connect(new InetSocketAddress(host, port), 1000);
                    return true;
                }
            case "upload":
                return upload(Path.of(argument));
            default:
                String address = "http://" + host + ":" + port;
                try (RestClusterClient<String> client =
                        new RestClusterClient<>(config, host, (c, e) -> new StandaloneClientHAServices(address))) {
                    return send(client, name, argument).get(timeoutSeconds, TimeUnit.SECONDS);
                }
        }
    }

    private static CompletableFuture<?> send(RestClusterClient<String> client, String name, String job) {
        EmptyMessageParameters none = EmptyMessageParameters.getInstance();
        EmptyRequestBody empty = EmptyRequestBody.getInstance();
        switch (name) {
            case "overview":
                return client.sendRequest(JobsOverviewHeaders.getInstance(), none, empty)
                        .thenApply(reply -> reply.getJobs().stream()
                                .collect(Collectors.toMap(j -> j.getJobId().toString(), j -> j.getStatus().name())));
            case "config":
                return client.sendRequest(DashboardConfigurationHeaders.getInstance(), none, empty)
                        .thenApply(DashboardConfiguration::getFlinkVersion);
            case "taskmanagers":
                return client.sendRequest(TaskManagersHeaders.getInstance(), none, empty)
                        .thenApply(reply -> reply.getTaskManagerInfos().size());
            case "exceptions":
                JobExceptionsHeaders exceptions = JobExceptionsHeaders.getInstance();
                return client.sendRequest(exceptions, forJob(exceptions.getUnresolvedMessageParameters(), job), empty)
                        .thenApply(reply -> reply.getExceptionHistory().getEntries().size());
            case "checkpoints":
                CheckpointingStatisticsHeaders checkpoints = CheckpointingStatisticsHeaders.getInstance();
                return client.sendRequest(checkpoints, forJob(checkpoints.getUnresolvedMessageParameters(), job), empty)
                        .thenApply(reply -> reply.getCounts().getNumberFailedCheckpoints());
            case "cancel":
                return client.cancel(JobID.fromHexString(job)).thenApply(acknowledged -> true);
            default:
                throw new IllegalArgumentException("unknown call " + name);
        }
    }

    private static <P extends JobMessageParameters> P forJob(P parameters, String job) {
        parameters.jobPathParameter.resolve(JobID.fromHexString(job));
        return parameters;
    }

    /** The one call that the operator makes with the bare RestClient, which never retries. */
    private String upload(Path jar) throws Exception {
        try (RestClient client = new RestClient(config, ForkJoinPool.commonPool())) {
            return client.sendRequest(
                            host,
                            port,
                            JarUploadHeaders.getInstance(),
                            EmptyMessageParameters.getInstance(),
                            EmptyRequestBody.getInstance(),
                            List.of(new FileUpload(jar, RestConstants.CONTENT_TYPE_JAR)))
                    .get(timeoutSeconds, TimeUnit.SECONDS)
                    .getFilename();
        }
    }
}
