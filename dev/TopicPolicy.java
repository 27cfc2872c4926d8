import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Rules such as a managed cluster has, for the tests. The start of a topic's name picks one. */
public class TopicPolicy implements CreateTopicPolicy {
    private static final Map<String, Set<String>> ALLOWED_SETTINGS = Map.of(
        "managed", Set.of("cleanup.policy", "retention.ms", "retention.bytes", "min.insync.replicas"),
        "strict", Set.of("retention.ms"),
        "closed", Set.of());

    @Override
    public void validate(RequestMetadata request) {
        var allowed = ALLOWED_SETTINGS.get(request.topic().split("-")[0]);
        if (allowed != null && !allowed.containsAll(request.configs().keySet())) {
            throw new PolicyViolationException("Ask the platform team");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
