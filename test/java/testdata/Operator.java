import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.Watcher;
import io.fabric8.kubernetes.client.WatcherException;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Version;
import java.util.Map;

/** An operator as many are written: one plain Watcher, with fabric8's defaults. It marks each Widget as seen. */
public class Operator {
  @Group("example.com")
  @Version("v1")
  @JsonIgnoreProperties(ignoreUnknown = true)
  public static class Widget extends CustomResource<Map<String, String>, Map<String, String>> implements Namespaced {}

  public static void main(String[] args) throws InterruptedException {
    KubernetesClient client = new KubernetesClientBuilder().build();
    var widgets = client.resources(Widget.class).inNamespace(args[0]);
    widgets.watch(new Watcher<Widget>() {
      @Override
      public void eventReceived(Action action, Widget widget) {
        if (action == Action.ADDED) {
          String name = widget.getMetadata().getName();
          System.out.println("added " + name);
          widgets.withName(name).edit(current -> {
            current.setStatus(Map.of("seen", "yes"));
            return current;
          });
        }
      }

      @Override
      public void onClose(WatcherException cause) {
        System.out.println("closed for good: " + cause.getMessage());
      }
    });
    System.out.println("watching with fabric8 " + io.fabric8.kubernetes.client.Version.clientVersion());
    Thread.currentThread().join();
  }
}
