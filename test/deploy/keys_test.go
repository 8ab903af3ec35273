package deploy

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// another returns a second pod of an installed chart, with empty volumes of its own.
func another(t *testing.T, namespace, values string, secrets secrets) *pod {
	t.Helper()
	all := render(t, namespace, values)
	p := newPod(t, namespace, all)
	p.mount(all, secrets)
	return p
}

func published(t *testing.T, namespace string) map[string]string {
	t.Helper()
	raw := bed.Shared(t).Client(bed.Admin).Get(bed.ConfigMaps(namespace) + "/watchproxy-ca").Body
	return decode[struct{ Data map[string]string }](t, raw).Data
}

func TestPodsThatRaceAndThoseAfterThemHaveOneCAAndOneSigningKey(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	alice := cluster.NewUser()
	values := "{replicas: 2, issuedTokens: {enabled: true, impersonate: {users: [" + alice.Name + "]}}}"
	first, namespace := installPod(t, values, nil)
	container, secret := first.Containers[0], bed.Secrets(namespace)+"/watchproxy-state"
	if once := bed.Output(t, template(t, namespace, values)); once != bed.Output(t, template(t, namespace, values)) {
		t.Error("the chart renders differently each time, so Argo CD would never be in sync")
	}
	link, looked := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{}), atomic.Bool{}
	winner := first.run(container, link.Endpoint, nil)

	// The loser looked before the winner wrote.
	link.Forget()
	link.Use(relay.Answer(relay.Path(secret).And(func(relay.Request) bool { return !looked.Swap(true) }), http.StatusNotFound))
	loser := another(t, namespace, values, nil)
	replicas := []*bed.Proxy{winner, loser.run(container, link.Endpoint, nil)}
	if got := link.Count(relay.Path(secret)); got != 3 {
		t.Errorf("the loser made %d requests for the Secret, want a read, a write and a read", got)
	}
	replicas = append(replicas, another(t, namespace, values, nil).run(container, link.Endpoint, nil))

	// A container that restarts needs no cluster for its keys.
	replicas[1].Kill()
	link.Use(relay.Answer(relay.Path(secret), http.StatusServiceUnavailable))
	replicas[1] = loser.run(container, link.Endpoint, nil)

	ca, token := []byte(published(t, namespace)["ca.crt"]), winner.Issue("--as="+alice.Name)
	token.Name = alice.Name
	for _, replica := range replicas {
		through := bed.Endpoint{URL: replica.URL, CA: ca, ServerName: "watchproxy." + namespace + ".svc"}
		expectSharing(t, through, token, namespace)
	}

	account := cluster.Client(first.account).With("Content-Type", "application/apply-patch+yaml")
	for path, kind := range map[string]string{bed.Secrets(namespace): "Secret", bed.ConfigMaps(namespace): "ConfigMap"} {
		other := bed.Map{"apiVersion": "v1", "kind": kind, "metadata": bed.Map{"name": "other"}}
		for method, target := range map[string]string{http.MethodPost: path, http.MethodPatch: path + "/other?fieldManager=test"} {
			if code := account.Do(method, target, other).Code; code != http.StatusForbidden {
				t.Errorf("the pods' %s of another %s got %d", method, kind, code)
			}
		}
	}
}

func TestAReplicaThatCannotShareItsKeysDoesNotStart(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	admin.Create(bed.Secrets(namespace), bed.Map{"metadata": bed.Map{"name": "unrelated"}, "stringData": bed.Map{"a": "b"}})
	for want, user := range map[string]bed.User{"needs get, create and patch": bed.Reader, "delete it to have new keys made": bed.Admin} {
		result := bed.Run(t, bed.Watchproxy(t, "serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--reload-interval=20ms",
			"--kubeconfig="+bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: cluster.Endpoint, User: user}),
			"--state-dir="+t.TempDir(), "--state-secret="+namespace+"/unrelated"))
		if bed.Contains(t, result.Stderr, want, namespace+"/unrelated"); result.Code != 1 {
			t.Errorf("exit code %d", result.Code)
		}
	}
}

func TestTheCAOfAGivenCertificateIsPublishedOrItsLackIsExplained(t *testing.T) {
	t.Parallel()
	cluster, ca := bed.Shared(t), bed.NewCA(t)
	const values = "{tls: {secretName: tls}, config: {reload-interval: 50ms}}"
	pair := ca.Serving(t)
	pod, namespace := installPod(t, values, secrets{"tls": tlsSecret(pair)})
	proxy := pod.run(pod.Containers[0], cluster.Endpoint, ca.Cert)
	expect := func(secret map[string][]byte, want []byte) {
		t.Helper()
		pod.mount(render(t, namespace, values), secrets{"tls": secret})
		bed.WaitFor(t, "the published CA", string(want), func() string { return published(t, namespace)["ca.crt"] })
		if why := published(t, namespace)["why-there-is-no-ca"]; want == nil {
			bed.Contains(t, why, "as ca.crt")
		} else if why != "" {
			t.Errorf("beside the CA it says %q", why)
		}
	}
	expect(tlsSecret(pair), nil)
	expect(map[string][]byte{"tls.crt": slices.Concat(pair.Cert, ca.Cert)}, ca.Cert)
	expect(map[string][]byte{"tls.crt": pair.Cert, "ca.crt": bed.NewCA(t).Cert}, nil)
	expect(map[string][]byte{"ca.crt": slices.Concat(ca.Key, ca.Cert)}, ca.Cert)

	connection, err := tls.Dial("tcp", proxy.Address(), proxy.TLS(t, bed.Anonymous))
	bed.Check(t, err)
	connection.Close()
	if bytes.Contains(cluster.Client(bed.Admin).Get(bed.Secrets(namespace)).Body, []byte("watchproxy-state")) {
		t.Error("keys were made, though none is needed")
	}
}
