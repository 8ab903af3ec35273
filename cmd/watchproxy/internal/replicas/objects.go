// Package replicas lets several proxies be one service: they share their keys, publish their CA,
// and compare themselves with each other before they take requests.
package replicas

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// ShareKeys returns the keys in the Secret NAMESPACE/NAME, which it first makes of the offered ones if there is none.
// The Secret is immutable, so of replicas that race, one writes and the others are refused.
func ShareKeys(ctx context.Context, client kube.Client, secret string, offered statedir.Keys) (statedir.Keys, error) {
	type keysSecret struct{ Data statedir.Keys }
	read := func() (keysSecret, error) {
		return kube.JSON[keysSecret](client, kube.NewGet(ctx, pathOf("Secret", secret), nil, "application/json"))
	}
	found, err := read()
	if kube.Code(err) == http.StatusNotFound {
		err = apply(ctx, client, "Secret", secret, map[string]any{"immutable": true, "data": offered})
		if code := kube.Code(err); err == nil || code == http.StatusConflict || code == http.StatusUnprocessableEntity {
			found, err = read()
		}
	}
	return found.Data, err
}

// PublishCA writes the ConfigMap NAMESPACE/NAME. With no CA to give, it says why in the CA's place.
func PublishCA(ctx context.Context, client kube.Client, configMap string, ca []byte, whyNone error) error {
	data := map[string]string{"ca.crt": string(ca)}
	if whyNone != nil {
		data = map[string]string{"why-there-is-no-ca": whyNone.Error()}
	}
	return apply(ctx, client, "ConfigMap", configMap, map[string]any{"data": data})
}

// apply creates by a server-side apply: RBAC can limit that to one name, and can't a POST.
// The object gets none of the release's labels, by which Argo CD would take it for its own and prune it.
func apply(ctx context.Context, client kube.Client, kind, namespacedName string, object map[string]any) error {
	_, name, _ := strings.Cut(namespacedName, "/")
	object["apiVersion"], object["kind"] = "v1", kind
	object["metadata"] = map[string]any{"name": name, "labels": map[string]string{"app.kubernetes.io/managed-by": "watchproxy"}}
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	request := kube.NewPost(ctx, pathOf(kind, namespacedName), body)
	request.Method, request.URL.RawQuery = http.MethodPatch, "fieldManager=watchproxy"
	request.Header.Set("Content-Type", "application/apply-patch+yaml")
	_, _, err = client.Read(request)
	return err
}

func pathOf(kind, namespacedName string) string {
	namespace, name, _ := strings.Cut(namespacedName, "/")
	return fmt.Sprintf("/api/v1/namespaces/%s/%ss/%s", namespace, strings.ToLower(kind), name)
}
