package shim_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestACompleteClustersRefusalsStand(t *testing.T) {
	t.Parallel()
	cluster := bed.StartCluster(t)
	admin := cluster.Client(bed.Admin)
	allow := func(paths ...string) bed.User {
		user := cluster.NewUser()
		admin.Create("/apis/rbac.authorization.k8s.io/v1/clusterroles", bed.Map{
			"metadata": bed.Map{"name": user.Name},
			"rules":    []bed.Rule{{Verbs: []string{"get"}, NonResourceURLs: paths}},
		})
		admin.Create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", bed.Map{
			"metadata": bed.Map{"name": user.Name},
			"roleRef":  bed.Map{"kind": "ClusterRole", "name": user.Name},
			"subjects": []bed.Map{{"kind": "User", "name": user.Name}},
		})
		return user
	}
	users := []bed.User{
		allow("/api", "/api/*", "/apis", "/apis/*"),
		allow("/apis"),
		allow("/api", "/readyz/*", "/openapi/v3/*"),
		allow("/apis/*"),
	}
	for _, name := range []string{"system:discovery", "system:public-info-viewer"} {
		admin.Delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/" + name)
	}
	bed.WaitFor(t, "the status of /version", http.StatusForbidden, func() int {
		return cluster.Client(users[0]).Do("GET", "/version", nil).Code
	})

	paths := slices.Concat(fillable, []string{"/api", "/api/v1", "/readyz/etcd", "/readyz/none", "/openapi/v3/apis/none/v1"})
	for name, own := range map[string]bed.User{"allowed": bed.Admin, "refused": cluster.NewUser(), "absent": bed.Anonymous} {
		kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: cluster.Endpoint, User: own})
		proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig})
		for _, user := range users {
			for _, path := range paths {
				want, got := cluster.Client(user).Do("GET", path, nil), proxy.Client(user).Do("GET", path, nil)
				if got.Code != want.Code || got.Source() == "shim" {
					t.Errorf("the proxy's credential is %s, and %s gets %d from %q for %s, want %d: %.200s",
						name, user.Name, got.Code, got.Source(), path, want.Code, got.Body)
				}
			}
		}
	}
}
