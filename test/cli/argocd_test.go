package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// hub is a fixture whose namespace holds cluster Secrets.
type hub struct {
	fixture
	t          *testing.T
	kubeconfig string
}

func newHub(t *testing.T) hub {
	f := newFixture(t)
	return hub{f, t, bed.Kubeconfig(t, f.context("home", bed.Admin))}
}

// newCluster returns one more URL of the shared cluster.
func (h hub) newCluster() bed.Endpoint { return relay.StartTCP(h.t, h.Endpoint).Endpoint }

func (h hub) add(secret bed.Map) { h.direct.Create(bed.Secrets(h.namespace), secret) }

func (h hub) serve(args ...string) *bed.Proxy {
	args = append(args, quickReload, "--cluster-secrets="+h.namespace, "--connect-listen=127.0.0.1:0")
	return bed.StartProxyWith(h.t, bed.ProxyOptions{Kubeconfig: h.kubeconfig, Args: args})
}

// argoCD runs attach or detach, which must exit with the code.
func (h hub) argoCD(code int, args ...string) bed.Result {
	h.t.Helper()
	args = append([]string{"argocd"}, append(args, "--kubeconfig", h.kubeconfig, "--namespace", h.namespace)...)
	result := bed.Run(h.t, bed.Watchproxy(h.t, args...))
	if result.Code != code {
		h.t.Fatalf("%q: want exit code %d, got %+v", args, code, result)
	}
	return result
}

type storedSecret struct {
	Metadata bed.Meta
	Data     map[string][]byte
}

const tunnelCA = "watchproxy-tunnel-ca"

// secrets returns the namespace's Secrets but tunnelCA by name, without their versions.
func (h hub) secrets() map[string]storedSecret {
	all := map[string]storedSecret{}
	for _, item := range h.direct.List(bed.Secrets(h.namespace)).Items {
		if item.Name == tunnelCA {
			continue
		}
		var s storedSecret
		item.Decode(h.t, &s)
		s.Metadata.ResourceVersion = ""
		all[item.Name] = s
	}
	return all
}

func (h hub) expectSecrets(want map[string]storedSecret) {
	h.t.Helper()
	if got := h.secrets(); !reflect.DeepEqual(got, want) {
		h.t.Errorf("the Secrets are\n%s\nwant\n%s", got, want)
	}
}

// client goes the way that Argo CD would by this Secret.
func (s storedSecret) client(t *testing.T) *bed.Client {
	var config struct {
		BearerToken, ProxyURL string
		TLS                   struct {
			ServerName                string
			CAData, CertData, KeyData []byte
		} `json:"tlsClientConfig"`
	}
	bed.Check(t, json.Unmarshal(s.Data["config"], &config))
	return bed.NewClient(t,
		bed.Endpoint{
			URL: string(s.Data["server"]), CA: config.TLS.CAData, ProxyURL: config.ProxyURL, ServerName: config.TLS.ServerName,
		},
		bed.User{Token: config.BearerToken, KeyPair: bed.KeyPair{Cert: config.TLS.CertData, Key: config.TLS.KeyData}})
}

// hasRows checks the start of the result, and any words of the note, for each cluster.
func hasRows(t *testing.T, table string, rows map[string]string) {
	t.Helper()
	for name, result := range rows {
		if !regexp.MustCompile(fmt.Sprintf(`(?m)^%s +\S+ +\S+ +%s`, name, result)).MatchString(table) {
			t.Errorf("%s is not %q in:\n%s", name, result, table)
		}
	}
}

func TestAttachMovesWhatItCanAndDetachRestoresItExactly(t *testing.T) {
	h := newHub(t)
	for name, user := range map[string]bed.User{
		"token": bed.Admin, "certificate": h.NewCertificateUser("argocd", "system:masters"), "revoked": bed.Stranger,
	} {
		endpoint := h.newCluster()
		h.add(bed.ArgoSecret(t, name, endpoint.URL, bed.ArgoConfig(endpoint, user)))
	}
	h.direct.Patch(bed.Secrets(h.namespace)+"/cluster-token", bed.Map{
		"metadata":   bed.Map{"labels": bed.Map{"env": "prod"}, "annotations": bed.Map{"team": "a"}},
		"stringData": bed.Map{"project": "web", "shard": "2", "namespaces": "a,b"},
	})
	h.add(bed.ArgoSecret(t, "in-cluster", h.URL, bed.ArgoConfig(h.Endpoint, bed.Admin)))
	unnamed := h.newCluster() // which Argo CD names after its URL
	h.add(bed.ArgoSecret(t, "unnamed", unnamed.URL, bed.ArgoConfig(unnamed, bed.Admin)))
	h.direct.Patch(bed.Secrets(h.namespace)+"/cluster-unnamed", bed.Map{"stringData": bed.Map{"name": unnamed.URL}})
	h.add(bed.ArgoSecret(t, "password", "https://me:secret@127.0.0.1:1", bed.ArgoConfig(h.Endpoint, bed.Admin)))
	down := unreachable(t, "down")
	h.add(bed.ArgoSecret(t, "down", down.Endpoint.URL, bed.ArgoConfig(down.Endpoint, down.User)))
	before, proxy := h.secrets(), h.serve("--not-found-timeout=100ms")
	attach := []string{"attach", "--proxy-url", proxy.ConnectURL}

	hasRows(t, h.argoCD(0, append(attach, "--dry-run", "--cluster", "token", "certificate")...).Stdout,
		map[string]string{"token": "would be attached", "certificate": "would be attached"})
	bed.Contains(t, h.argoCD(1, append(attach, "--cluster=token", "--cluster=typo")...).Stderr, `"typo"`)
	hasRows(t, h.argoCD(1, append(attach, "--cluster=token", "--proxy-url", proxy.AdminURL)...).Stdout,
		map[string]string{"token": "left alone.*--connect-listen"})
	hasRows(t, h.argoCD(1, append(attach, "--cluster=password", "--skip-check", "--state-dir", proxy.Options.StateDir)...).Stdout,
		map[string]string{"password": "left alone.*has a user"})
	h.expectSecrets(before)
	if h.direct.Probe(bed.Secrets(h.namespace)+"/"+tunnelCA) == nil {
		t.Error("a CA was made, though nothing was attached")
	}

	result := h.argoCD(1, attach...)
	hasRows(t, result.Stdout, map[string]string{
		"token": "attached", "certificate": "attached", unnamed.URL: "attached", "in-cluster": "stays direct",
		"revoked": "left alone.*401", "down": "left alone",
	})
	bed.Contains(t, result.Stderr, `["down" "password" "revoked"]`)
	lacks(t, result.Stdout+result.Stderr, bed.Admin.Token, bed.Stranger.Token)
	attached := h.secrets()
	for _, name := range []string{"cluster-token", "cluster-certificate", "cluster-unnamed"} {
		if watch := h.watch(attached[name].client(t)); watch.Source() != "cache" {
			t.Errorf("%s: the watch is from %q, because of %s", name, watch.Source(), watch.Reason())
		}
	}
	hasRows(t, h.argoCD(0, append(attach, "--cluster=token")...).Stdout, map[string]string{"token": "unchanged"})
	h.expectSecrets(attached)

	// A proxy that has seen only the attached Secrets still reaches the clusters.
	proxy.Stop()
	proxy.Start()
	bed.NewClient(t, proxy.Cluster("token"), bed.Admin).Get(h.path)
	proxy.Stop()
	hasRows(t, h.argoCD(1, attach...).Stdout, map[string]string{"token": "left alone.*can't be reached.*--skip-check"})

	hasRows(t, h.argoCD(0, "detach").Stdout, map[string]string{"token": "detached", "revoked": "unchanged"})
	h.expectSecrets(before)
}

func TestAProxyThatHasItsClustersFromKubeconfigsIsAttachedByItsOwnCertificate(t *testing.T) {
	h := newHub(t)
	h.add(bed.ArgoSecret(t, "prod", h.URL, bed.ArgoConfig(h.Endpoint, bed.Admin)))
	before, proxy := h.secrets(), bed.StartProxy(t, h.Endpoint, "--connect-listen=127.0.0.1:0")
	attach := []string{"attach", "--proxy-url", proxy.ConnectURL}

	hasRows(t, h.argoCD(1, attach...).Stdout, map[string]string{"prod": "left alone.*--tls-ca-file"})
	otherCA := bed.WriteFile(t, "ca.crt", bed.NewCA(t).Cert)
	hasRows(t, h.argoCD(1, append(attach, "--tls-ca-file", otherCA)...).Stdout, map[string]string{"prod": "left alone.*certificate"})
	h.expectSecrets(before)

	h.argoCD(0, append(attach, "--state-dir", proxy.Options.StateDir)...)
	if watch := h.watch(h.secrets()["cluster-prod"].client(t)); watch.Source() != "cache" {
		t.Errorf("the watch is from %q, because of %s", watch.Source(), watch.Reason())
	}
	h.argoCD(0, "detach")
	h.expectSecrets(before)
}

func TestAttachingToASharedProxyNeedsNoRightToCreate(t *testing.T) {
	h := newHub(t)
	h.add(bed.ArgoSecret(t, "prod", h.newCluster().URL, bed.ArgoConfig(h.Endpoint, bed.Admin)))
	proxy, operator := h.serve(), h.NewUser()
	h.direct.Grant(operator, h.namespace, bed.Allow("secrets", "list", "patch"))
	h.kubeconfig = bed.Kubeconfig(t, h.context("home", operator))

	bed.Contains(t, h.argoCD(1, "attach").Stderr, "can't write Secret", tunnelCA, "forbidden")
	h.argoCD(0, "attach", "--proxy-url", proxy.ConnectURL, "--state-dir", proxy.Options.StateDir)
	if watch := h.watch(h.secrets()["cluster-prod"].client(t)); watch.Source() != "cache" {
		t.Errorf("the watch is from %q, because of %s", watch.Source(), watch.Reason())
	}
}

func TestDoctorKeepsToTheNamespacesOfASecret(t *testing.T) {
	h := newHub(t)
	tenant, first, second := h.NewUser(), h.direct.NewNamespace(), h.direct.NewNamespace()
	everything := bed.Rule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}
	h.direct.Grant(tenant, first, everything)
	h.add(bed.ArgoSecret(t, "team", h.URL, bed.ArgoConfig(h.Endpoint, tenant)))
	doctor := func(namespaces string) bed.Result {
		h.direct.Patch(bed.Secrets(h.namespace)+"/cluster-team", bed.Map{"stringData": bed.Map{"namespaces": namespaces}})
		// Other tests add kinds to this cluster, some of them broken.
		return bed.Run(t, bed.Watchproxy(t, "doctor", "--for=argocd", "--resource=configmaps,secrets",
			"--kubeconfig", h.kubeconfig, "--cluster-secrets", h.namespace))
	}
	if result := doctor(first); result.Code != 0 || !strings.Contains(result.Stdout, `2 resources in namespace "`+first) {
		t.Errorf("a healthy Secret: %+v", result)
	}
	result := doctor(first + ", " + second)
	bed.Contains(t, result.Stdout, "FAULT", "kind: Role\n", "namespace: "+second)
	lacks(t, result.Stdout, "kind: ClusterRole", "namespace: "+first)
	result = doctor("")
	bed.Contains(t, result.Stdout, "FAULT", "limited to some namespaces")
	lacks(t, result.Stdout, "kind: ClusterRole")
}

func TestAttachPrintsSecretsForTheirOwnerWithNoProxyInReach(t *testing.T) {
	h := newHub(t)
	ca := bed.NewCA(t)
	host := "watchproxy." + h.namespace + ".svc"
	h.add(bed.Map{
		"metadata": bed.Map{"name": "watchproxy-tls"},
		"data":     bed.Map{"ca.crt": ca.Cert, "ca.key": ca.Key, "tls.crt": ca.Serving(t, host).Cert},
	})
	h.add(bed.ArgoSecret(t, "prod", h.URL, bed.ArgoConfig(h.Endpoint, bed.Admin)))
	h.add(bed.ArgoSecret(t, "in-cluster", h.newCluster().URL, bed.ArgoConfig(h.Endpoint, bed.Admin)))
	before := h.secrets()

	wrongName := h.argoCD(1, "attach", "--proxy-url=http://"+host+".cluster.local:7446", "--skip-check")
	bed.Contains(t, wrongName.Stderr, "valid for "+host+",", "--tls-server-name")
	services := bed.Collection("v1", "services", h.namespace)
	ports := func(name string) bed.Map { return bed.Map{"ports": []bed.Map{{"name": name, "port": 7446}}} }
	labels := bed.Map{"app.kubernetes.io/name": "watchproxy", "app.kubernetes.io/instance": "watchproxy"}
	h.direct.Create(services, bed.Map{"metadata": bed.Map{"name": "watchproxy", "labels": labels}, "spec": ports("https")})
	bed.Contains(t, h.argoCD(1, "attach", "--proxy-url=http://"+host+":7446", "--skip-check").Stderr, `no port named "connect"`)
	h.direct.Patch(services+"/watchproxy", bed.Map{"spec": ports("connect")})
	bed.Contains(t, h.argoCD(1, "attach", "--proxy-url=http://"+host, "--skip-check").Stderr, "at port 7446")
	result := h.argoCD(0, "attach", "--proxy-url=http://"+host+":7446", "--skip-check", "--output=yaml")
	h.expectSecrets(before)
	lacks(t, result.Stdout, "in-cluster")
	hasRows(t, result.Stderr, map[string]string{"prod": "would be attached", "in-cluster": "stays direct"})
	h.direct.Apply(bed.Secrets(h.namespace)+"/cluster-prod", result.Stdout)
	bothCAs, _ := json.Marshal(slices.Concat(h.CA, []byte("\n# Added by watchproxy\n"), ca.Cert))
	bed.Contains(t, string(h.secrets()["cluster-prod"].Data["config"]), `"serverName":"`+host, string(bothCAs))

	h.direct.Apply(bed.Secrets(h.namespace)+"/cluster-prod", h.argoCD(0, "detach", "--output=yaml").Stdout)
	h.expectSecrets(before)

	// A proxy that follows the Secrets needs only the CA beside them, which is then printed too.
	h.direct.Patch(services+"/watchproxy", bed.Map{"metadata": bed.Map{"annotations": bed.Map{
		"watchproxy.io/cluster-secrets": "other," + h.namespace,
	}}})
	result = h.argoCD(0, "attach", "--proxy-url=http://"+host+":7446", "--skip-check", "--output=yaml")
	bed.Contains(t, result.Stdout, "name: "+tunnelCA, "@"+host+":7446")
	lacks(t, result.Stdout, "serverName")

	h.argoCD(0, "attach", "--proxy-url=http://"+host+":7446", "--skip-check")
	h.direct.Patch(bed.Secrets(h.namespace)+"/cluster-prod", bed.Map{"metadata": bed.Map{"annotations": nil}})
	hasRows(t, h.argoCD(0, "detach").Stdout, map[string]string{"prod": "detached"})
	h.expectSecrets(before)

	bed.Contains(t, h.argoCD(1, "attach", "--skip-check").Stderr, "--skip-check is for --proxy-url")
	bed.Contains(t, h.argoCD(1, "attach", "--proxy-url=").Stderr, "want http://HOST:PORT")
	nowhere := bed.Run(t, bed.Watchproxy(t, "argocd", "detach", "--kubeconfig", bed.WriteFile(t, "empty", nil)))
	bed.Contains(t, nowhere.Stderr, "no cluster to read Secrets from: kubeconfig ")
	bed.Contains(t, h.argoCD(1, "attach", "--proxy-url=https://"+host).Stderr, "want http://HOST:PORT")
	bed.Contains(t, h.argoCD(1, "attach", "--proxy-url=http://127.0.0.1:1", "--skip-check").Stderr, "--tls-ca-file")
}

func TestKubeconfigPrintsTheSecretsClustersAndNamesThoseThatItSkips(t *testing.T) {
	h := newHub(t)
	certificate := h.NewCertificateUser("admin", "system:masters")
	for _, name := range []string{"a", "b"} {
		h.add(bed.ClusterAPISecret(t, bed.KubeContext{Name: name, Endpoint: h.newCluster(), User: certificate}))
	}
	h.add(bed.ArgoSecret(t, "c", h.newCluster().URL, bed.ArgoConfig(h.Endpoint, h.reader())))
	h.add(bed.ArgoSecret(t, "broken", "nowhere", bed.Map{}))
	proxy := h.serve("--accept-cluster-certificates")
	run := func(code int, args ...string) bed.Result {
		t.Helper()
		result := bed.Run(t, proxy.Command("kubeconfig", append(args, "--cluster-secrets", h.namespace)...))
		if result.Code != code {
			t.Fatalf("%q: want exit code %d, got %+v", args, code, result)
		}
		lacks(t, result.Stdout, bed.Admin.Token)
		return result
	}
	works := func(kubeconfig []byte, context string) {
		t.Helper()
		kubectl := bed.KubectlWith(t, bed.WriteFile(t, "kubeconfig", kubeconfig))
		bed.Contains(t, kubectl.Output("--context", context, "-n", h.namespace, "get", "configmaps"), "first")
	}

	result := run(0, "--server", proxy.URL)
	bed.Contains(t, result.Stderr, `skipped "a"`, `skipped "b"`, `skipped "broken"`)
	works([]byte(result.Stdout), "c")
	bed.Contains(t, run(1, "--server", proxy.URL, "--cluster=a", "--cluster=c").Stdout, "/k8s/clusters/c")
	works([]byte(run(0, "--server", proxy.URL, "--accept-cluster-certificates", "--cluster=a").Stdout), "a")

	result = run(0, "--proxy-url", proxy.ConnectURL, "--cluster=b", "--format=flux", "-n", h.namespace)
	var flux storedSecret
	h.direct.Apply(bed.Secrets(h.namespace)+"/watchproxy-b", result.Stdout).Decode(t, &flux)
	bed.Contains(t, string(flux.Data["value"]), "proxy-url: http://", "@"+strings.TrimPrefix(proxy.ConnectURL, "http://"))
	works(flux.Data["value"], "b")
	bed.Contains(t, result.Stderr, "won't follow when that is rotated", "watchproxy flux attach --namespace "+h.namespace)

	issued := proxy.Issue("--cluster-secrets", h.namespace, "--cluster=a", "--as-proxy")
	waitCode(t, bed.NewClient(t, proxy.Cluster("a"), issued), h.path, http.StatusOK)
	bed.Contains(t, run(1, "--cluster-secrets", "one", "two").Stderr, "commas between the namespaces")
	bed.Contains(t, run(1, "--cluster=typo").Stderr, `no cluster named ["typo"]`)
	bed.Contains(t, run(1, "--proxy-url", proxy.ConnectURL, "--format=argocd").Stderr, "watchproxy argocd attach")
}

func TestNoPrintedSecretTakesArgoCDsOwnName(t *testing.T) {
	t.Parallel()
	kubeconfig := bed.Kubeconfig(t, unreachable(t, "in-cluster"))
	printed := bed.Output(t, bed.Watchproxy(t, "kubeconfig", "--kubeconfig", kubeconfig, "--format=argocd"))
	if strings.Contains(printed, "name: in-cluster") || !strings.Contains(printed, "/k8s/clusters/in-cluster") {
		t.Errorf("got:\n%s", printed)
	}
}
