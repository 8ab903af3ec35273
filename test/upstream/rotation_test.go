package upstream_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// startSharing has a lone consumer's stream use the proxy's credential, which these tests are about.
func startSharing(t *testing.T, kubeconfig string, args ...string) *bed.Proxy {
	t.Helper()
	return start(t, kubeconfig, append(args, "--share-at-once")...)
}

func newReader(cluster *bed.Cluster) bed.User {
	user := cluster.NewUser()
	cluster.Client(bed.Admin).Grant(user, "", bed.Read("configmaps"))
	return user
}

func TestASwappedTokenFileIsUsedAsSoonAsTheOldTokenDies(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	old, next := newReader(cluster), newReader(cluster)
	file := bed.WriteFile(t, "token", []byte(old.Token))
	proxy := startSharing(t, bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, UserFields: bed.Map{"tokenFile": file}}), "--reload-interval=1h")
	w := newWitness(t, proxy.Client(bed.Admin))

	write(t, file, []byte(next.Token+"\n"))
	link.Use(relay.Answer(relay.Token(old.Token), http.StatusUnauthorized))
	link.CutWatches(relay.Any)
	w.isUndisturbed()
	if link.Count(relay.Watches("configmaps").And(relay.Token(next.Token))) == 0 || link.Count(relay.FullLists("configmaps")) != 1 {
		t.Errorf("the stream did not resume with the new token: %+v", link.Requests(relay.Resource("configmaps")))
	}
}

// whoAmI is the user that the cluster takes a client for.
func whoAmI(t *testing.T, client *bed.Client) string {
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	client.Create("/apis/authentication.k8s.io/v1/selfsubjectreviews", bed.Map{}).Decode(t, &review)
	return review.Status.UserInfo.Username
}

func TestClientCertificateFilesRotateUnderOpenWatches(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartTCP(t, cluster.Endpoint)
	old, next := cluster.NewCertificateUser("old", "system:masters"), cluster.NewCertificateUser("next", "system:masters")
	cert, key := bed.WriteFile(t, "tls.crt", old.Cert), bed.WriteFile(t, "tls.key", old.Key)
	proxy := startSharing(t, bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, UserFields: bed.Map{"client-certificate": cert, "client-key": key}}))
	own := asProxy(t, proxy, "test")
	w := newWitness(t, proxy.Client(bed.Admin))

	write(t, cert, next.Cert)
	bed.WaitFor(t, "half a pair is reported", true, func() bool {
		if user := whoAmI(t, own); user != "old" {
			t.Fatalf("the proxy is %q", user)
		}
		return strings.Contains(proxy.Log(), "are not a pair")
	})
	write(t, key, next.Key)
	bed.WaitFor(t, "the proxy's user", "next", func() string { return whoAmI(t, own) })
	w.isUndisturbed()
	link.Cut()
	w.isUndisturbed()
}

func TestAChangedKubeconfigSwapsTheCredentialUnderOpenWatches(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	context := bed.KubeContext{Name: "test", Endpoint: cluster.Endpoint, User: bed.Reader}
	config := bed.Kubeconfig(t, context)
	proxy := startSharing(t, config)
	own := asProxy(t, proxy, "test")
	w := newWitness(t, proxy.Client(bed.Admin))

	context.User = cluster.NewCertificateUser("renewed", "system:masters")
	write(t, config, bed.KubeconfigBytes(t, context))
	bed.WaitFor(t, "the proxy's user", "renewed", func() string { return whoAmI(t, own) })
	w.isUndisturbed()
	if code := proxy.Client(bed.Stranger).Do(http.MethodGet, anObject, nil).Code; code != http.StatusUnauthorized {
		t.Errorf("a stranger got %d, on the proxy's certificate", code)
	}
}

func TestAnEmptiedCAFileKeepsTheLastGoodUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	server := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	link := relay.StartTCP(t, server.Endpoint)
	file := bed.WriteFile(t, "ca.crt", server.CA)
	proxy := startSharing(t, bed.Kubeconfig(t, bed.KubeContext{
		Name: "test", Endpoint: bed.Endpoint{URL: link.URL}, User: bed.Reader, ClusterFields: bed.Map{"certificate-authority": file},
	}))
	client := proxy.Client(bed.Admin)
	w := newWitness(t, client)

	write(t, file, nil)
	bed.WaitFor(t, "the empty file is reported", true, func() bool {
		client.Get(anObject)
		return strings.Contains(proxy.Log(), file+" holds no valid PEM certificate")
	})
	link.Cut()
	w.isUndisturbed()

	next := bed.NewCA(t)
	server.SetCertificate(next.Serving(t))
	link.Cut()
	answers(t, client, anObject, http.StatusServiceUnavailable, "not signed by a CA")
	write(t, file, next.Cert)
	answers(t, client, anObject, http.StatusOK)
	w.isUndisturbed()
}

func TestABadExecPluginCostsOnlyItsOwnCluster(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	const version = "client.authentication.k8s.io/v1"
	answer := bed.WriteFile(t, "answer", []byte(`{"apiVersion":"`+version+`","kind":"ExecCredential","status":{"token":"`+bed.Reader.Token+`"}}`))
	mended := t.TempDir() + "/mended"
	bad := map[string][2]string{
		"hangs":   {"sleep 600", "exec plugin"},
		"fails":   {"cat " + answer + " >&2; exit 7", "exit status 7"},
		"rubbish": {"head -c -3 " + answer, "did not print an ExecCredential"},
	}
	contexts := []bed.KubeContext{{Name: "healthy", Endpoint: cluster.Endpoint, User: bed.Reader}}
	for name, plugin := range bad {
		script := "if [ -e " + mended + " ]; then cat " + answer + "; else " + plugin[0] + "; fi"
		contexts = append(contexts, bed.KubeContext{Name: name, Endpoint: cluster.Endpoint, UserFields: bed.Map{
			"exec": bed.Map{"apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": []string{"-c", script}},
		}})
	}
	proxy := startSharing(t, bed.Kubeconfig(t, contexts...), "--all-contexts", "--exec-timeout=2s")
	defer proxy.Stop() // unlike a kill, this ends a plugin that hangs
	w := newWitness(t, bed.NewClient(t, proxy.Cluster("healthy"), bed.Admin))

	for name, plugin := range bad {
		response := answers(t, asProxy(t, proxy, name), w.path, http.StatusServiceUnavailable, name, plugin[1])
		if strings.Contains(string(response.Body), bed.Reader.Token) {
			t.Errorf("the plugin's output is quoted: %s", response.Body)
		}
		// A consumer with a token of its own needs no plugin.
		bed.NewClient(t, proxy.Cluster(name), bed.Admin).Get(anObject)
	}
	proxy.WaitLog("did not finish within --exec-timeout (2s) and was killed")
	w.isUndisturbed()

	bed.Check(t, os.WriteFile(mended, nil, 0o600))
	for name := range bad {
		answers(t, asProxy(t, proxy, name), w.path, http.StatusOK)
	}
}
