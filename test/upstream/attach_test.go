package upstream_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestAttachAddsOnlyTheCAAndTheClusterKeepsItsMarkAndCache(t *testing.T) {
	h := startHub(t, connectListen, slowReload)
	prod := h.newCluster(t)
	h.direct.Create(h.secrets, argoSecret(t, "prod", prod, bed.Admin))
	w, before := newWitness(t, h.served(t, "prod")), h.data(t, "cluster-prod")
	printed := func() string {
		return bed.Output(t, h.Command("kubeconfig", "--server="+h.URL, "--kubeconfig="+bed.Kubeconfig(t,
			bed.KubeContext{Name: "home", Endpoint: h.cluster.Endpoint, User: bed.Admin}), "--cluster-secrets="+h.namespace))
	}
	marked := printed()

	bed.Contains(t, h.move(t, "argocd", "attach"), "attached")
	direct, through := h.argoWay(t, "prod", ""), h.argoWay(t, "prod", h.ConnectURL)
	text := func(ca []byte) []byte { encoded, _ := json.Marshal(ca); return encoded }
	want := map[string][]byte{
		"name": before["name"], "server": before["server"],
		"config": bytes.Replace(before["config"], text(prod.CA), text(direct.CA), 1),
	}
	if got := h.data(t, "cluster-prod"); !reflect.DeepEqual(got, want) || !bytes.HasPrefix(direct.CA, prod.CA) {
		t.Errorf("more than the CA was added: %s", got)
	}
	direct.expectServed(t, false, "with no proxy")
	through.expectServed(t, true, "attached")
	newWitness(t, through.client(t))
	h.expectPassed(t, "prod", "")
	if printed() != marked {
		t.Error("the cluster's mark has changed")
	}
	bed.Contains(t, h.move(t, "argocd", "attach"), "unchanged")

	h.move(t, "argocd", "detach")
	if got := h.data(t, "cluster-prod"); !reflect.DeepEqual(got, before) {
		t.Errorf("detached, it is %s", got)
	}
	h.argoWay(t, "prod", h.ConnectURL).expectServed(t, false, "detached")
	w.isUndisturbed()
}

func TestNoEditByAnOwnerCutsAnAttachedClusterOff(t *testing.T) {
	eachForm(t, func(t *testing.T, h hub, attach []string, httpsProxy string) {
		prod := relay.StartHTTP(t, h.cluster.Endpoint, relay.HTTPOptions{})
		path, owners := h.secrets+"/cluster-prod", argoSecret(t, "prod", prod.Endpoint, bed.Admin)
		h.direct.Create(h.secrets, owners)
		h.move(t, attach...)
		now := func() way { return h.argoWay(t, "prod", httpsProxy) }

		h.direct.Patch(path, bed.Map{"metadata": bed.Map{"annotations": nil}})
		h.direct.Patch(path, bed.Map{"metadata": bed.Map{"annotations": bed.Map{"team": "a"}}})
		now().expectServed(t, true, "with other annotations")

		attached := bed.Map{"data": h.data(t, "cluster-prod")}
		for range 5 {
			h.direct.Patch(path, owners)
			h.argoWay(t, "prod", httpsProxy).expectServed(t, false, "applied again")
			h.direct.Patch(path, attached)
			now().expectServed(t, true, "in the attached form again")
		}
		h.direct.Patch(path, owners)
		h.expectPassed(t, "prod", "not-attached")
		status := bed.Output(t, bed.Watchproxy(t, "status", "--unhealthy", "--admin-listen="+strings.TrimPrefix(h.AdminURL, "http://")))
		bed.Contains(t, status, "Passed through", "not-attached", "watchproxy argocd attach --namespace "+h.namespace)

		// The cluster gets a new CA, which the owner writes over caData alone.
		h.direct.Patch(path, attached)
		next := bed.NewCA(t)
		prod.SetCertificate(next.APIServing(t))
		config := bed.ArgoConfig(bed.Endpoint{CA: next.Cert}, bed.Admin)
		if httpsProxy == "" {
			config["proxyUrl"] = now().ProxyURL
		}
		h.direct.Patch(path, bed.ArgoSecret(t, "prod", prod.URL, config))
		now().expectServed(t, false, "with a new CA")
		h.move(t, attach...)
		now().expectServed(t, true, "attached with the new CA")
		attached = bed.Map{"data": h.data(t, "cluster-prod")}
		h.move(t, "argocd", "detach")
		if direct := h.argoWay(t, "prod", ""); !bytes.Equal(direct.CA, next.Cert) || direct.ProxyURL != "" {
			t.Errorf("detached, it is %+v", direct.Endpoint)
		}

		h.direct.Patch(path, attached)
		now().expectServed(t, false, "detached, and put back by its owner")
		h.expectPassed(t, "prod", "detached")
	})
}

func TestARenewedCertificateAndItsForerunnerAreBothServedAtOnce(t *testing.T) {
	eachForm(t, func(t *testing.T, h hub, attach []string, httpsProxy string) {
		name := bed.UniqueName("admin")
		h.direct.Create(h.secrets, argoSecret(t, "prod", h.newCluster(t), h.cluster.NewCertificateUser(name, "system:masters")))
		h.move(t, attach...)
		first := h.argoWay(t, "prod", httpsProxy)
		open := first.client(t)
		w := newWitness(t, open)
		write := func(user bed.User) way {
			next, config := first, bed.ArgoConfig(first.Endpoint, user)
			if next.user = user; httpsProxy == "" {
				config["proxyUrl"] = first.ProxyURL
			}
			h.direct.Patch(h.secrets+"/cluster-prod", bed.ArgoSecret(t, "prod", first.URL, config))
			return next
		}
		for range 5 {
			write(h.cluster.NewCertificateUser(name, "system:masters")).expectServed(t, true, "renewed")
			first.expectServed(t, true, "the first certificate")
			open.Get(anObject)
		}
		w.isUndisturbed()

		// The first must not get another user's rights, so the cluster itself judges it from now on.
		write(h.cluster.NewCertificateUser("other", "system:masters")).expectServed(t, true, "another user")
		if again := open.Do(http.MethodGet, anObject, nil); again.Code != http.StatusServiceUnavailable || again.Header.Get("Retry-After") == "" {
			t.Errorf("the first certificate is not told to try again: %d %s", again.Code, again.Body)
		}
		bed.Eventually(t, func() error {
			review := open.Do(http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", bed.Map{})
			if review.Err() == nil && (!strings.Contains(string(review.Body), name) || review.Source() != "") {
				t.Errorf("its next request got %s from %q", review.Body, review.Source())
			}
			return review.Err()
		})
	})
}

func TestEachTeamIsServedOnItsOwnSecretWhateverTheirOrder(t *testing.T) {
	eachForm(t, func(t *testing.T, h hub, attach []string, httpsProxy string) {
		prod, paths := h.newCluster(t), map[string]string{}
		for _, team := range []string{"b", "c", "a"} {
			user, namespace := h.cluster.NewUser(), h.direct.NewNamespace()
			h.direct.Grant(user, namespace, bed.Read("configmaps"))
			h.direct.Create(h.secrets, argoSecret(t, team, prod, user))
			h.served(t, team)
			paths[team] = bed.ConfigMaps(namespace)
		}
		h.move(t, attach...)
		late := hub{Proxy: bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: h.Options.Kubeconfig, Args: h.Options.Args})}
		for _, replica := range []hub{h, late} {
			for team, path := range paths {
				w := h.argoWay(t, team, httpsProxy)
				w.ProxyURL = strings.Replace(w.ProxyURL, strings.TrimPrefix(h.ConnectURL, "http://"),
					strings.TrimPrefix(replica.ConnectURL, "http://"), 1)
				if watch := w.client(t).Watch(path); watch.Source() != "cache" {
					t.Errorf("team %s: the watch is from %q, because of %s", team, watch.Source(), watch.Reason())
				}
				bed.WaitFor(t, "the watches of team "+team, 1, func() float64 {
					return replica.Metrics().Sum("watchproxy_consumers", "cluster="+team)
				})
			}
		}
	})
}

func TestAClientThatCannotBeServedIsPassedThrough(t *testing.T) {
	h := startHub(t, connectListen)
	prod := h.newCluster(t)
	h.direct.Create(h.secrets, argoSecret(t, "prod", prod, bed.Admin))
	stale := h.argoWay(t, "prod", h.ConnectURL)
	h.move(t, "argocd", "attach")

	if stale.client(t).Probe(anObject) == nil {
		t.Fatal("a client that lacks the CA took the proxy's certificate")
	}
	h.WaitLog("a client refused the proxy's certificate")
	stale.expectServed(t, false, "after its refusal")
	h.expectPassed(t, "prod", "client")
	h.direct.Patch(h.secrets+"/cluster-prod", bed.Map{"stringData": bed.Map{"project": "web"}})
	h.argoWay(t, "prod", h.ConnectURL).expectServed(t, true, "after an edit")

	// kubectl, as any client-go, needs no help to get through with a certificate that only the cluster knows.
	attached := h.argoWay(t, "prod", h.ConnectURL)
	kubectl := bed.NewKubectl(t, attached.Endpoint, h.cluster.NewCertificateUser("from-a-plugin", "system:masters"))
	bed.Contains(t, kubectl.Output("auth", "whoami"), "from-a-plugin")

	h.direct.Create(h.secrets, argoSecret(t, "newcomer", prod, bed.Reader))
	h.expectPassed(t, "prod", "shared-address")
	h.argoWay(t, "newcomer", h.ConnectURL).expectServed(t, false, "beside an attached Secret")
}

func TestAClusterWithNoCAOfItsOwnIsAttachedUnchanged(t *testing.T) {
	trust, account := t.TempDir(), t.TempDir()
	token := write(t, filepath.Join(account, "token"), []byte(bed.Admin.Token))
	write(t, filepath.Join(account, "namespace"), []byte("argocd"))
	h := startHub(t, connectListen, "--connect-others", "--write-pod-trust="+trust, "--write-kubeconfig-token-file="+token)
	h.Stop()
	systemCAs := bed.WriteFile(t, "ca-certificates.crt", h.cluster.CA)
	h.Options.Env = []string{"SSL_CERT_FILE=" + systemCAs}
	h.Start()
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(trust, name))
		bed.Check(t, err)
		return content
	}
	public, lab := h.newCluster(t), h.newCluster(t)
	h.direct.Create(h.secrets, bed.ArgoSecret(t, "public", public.URL, bed.Map{"bearerToken": bed.Admin.Token}))
	h.direct.Create(h.secrets, bed.ArgoSecret(t, "lab", lab.URL, bed.Map{
		"bearerToken": bed.Admin.Token, "tlsClientConfig": bed.Map{"insecure": true},
	}))
	ways := func() []way {
		system := h.argoWay(t, "public", h.ConnectURL)
		system.CA = append(read("certs/watchproxy.crt"), h.cluster.CA...)
		return []way{system, h.argoWay(t, "lab", h.ConnectURL)}
	}
	before := []map[string][]byte{h.data(t, "cluster-public"), h.data(t, "cluster-lab")}
	for _, step := range []struct{ command, reason string }{{"", "not-attached"}, {"attach", ""}, {"detach", "detached"}} {
		if step.command != "" {
			h.move(t, "argocd", step.command)
		}
		h.expectPassed(t, "public", step.reason)
		h.expectPassed(t, "lab", step.reason)
		for _, w := range ways() {
			w.expectServed(t, step.reason == "", step.command)
		}
		if now := []map[string][]byte{h.data(t, "cluster-public"), h.data(t, "cluster-lab")}; !reflect.DeepEqual(now, before) {
			t.Errorf("%s made %s", step.command, now)
		}
	}

	// The pod's own cluster is trusted by the copy of its service account, which follows the token.
	inCluster := way{Endpoint: bed.Endpoint{URL: h.cluster.URL, CA: read("serviceaccount/ca.crt")}}
	inCluster.user.Token = string(read("serviceaccount/token"))
	inCluster.expectServed(t, false, "with no proxy")
	inCluster.ProxyURL = h.ConnectURL
	inCluster.expectServed(t, true, "in-cluster")
	write(t, token, []byte(bed.Reader.Token))
	bed.WaitFor(t, "the copy", bed.Reader.Token+"argocd", func() string {
		return string(read("serviceaccount/token")) + string(read("serviceaccount/namespace"))
	})
}

func TestASharedProxyServesAClusterWithNoCAOfItsOwn(t *testing.T) {
	h := startHub(t, "--connect-listen="+bed.FreeAddress(t))
	h.Stop()
	h.Options.Env = []string{"SSL_CERT_FILE=" + bed.WriteFile(t, "ca-certificates.crt", h.cluster.CA)}
	h.Start()
	h.direct.Create(h.secrets, bed.ArgoSecret(t, "public", h.newCluster(t).URL, bed.Map{"bearerToken": bed.Admin.Token}))
	h.direct.Create(h.secrets, bed.ArgoSecret(t, "lab", h.newCluster(t).URL, bed.Map{
		"bearerToken": bed.Admin.Token, "tlsClientConfig": bed.Map{"insecure": true},
	}))
	h.served(t, "lab")
	before := h.data(t, "cluster-public")
	admin := bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: h.cluster.Endpoint, User: bed.Admin})
	bed.Output(t, h.Command("argocd", "attach", "--kubeconfig="+admin, "--namespace="+h.namespace, "--proxy-url="+h.ConnectURL))
	for _, name := range []string{"public", "lab"} {
		h.argoWay(t, name, "").expectServed(t, true, name)
	}
	h.move(t, "argocd", "detach")
	if got := h.data(t, "cluster-public"); !reflect.DeepEqual(got, before) {
		t.Errorf("detached, it is %s", got)
	}
}

func TestFluxsSecretsAreAttachedInPlaceAndKeptSo(t *testing.T) {
	h := startHub(t, connectListen, "--keep-attached")
	opaque := func(name string, at bed.Endpoint, user bed.User) bed.Map {
		return bed.ClusterAPISecret(t, bed.KubeContext{Name: name, Endpoint: at, User: user}).With(bed.Map{"type": "Opaque"})
	}
	eks, byHand := h.newCluster(t), h.newCluster(t)
	h.direct.Create(h.secrets, opaque("eks", eks, bed.Admin))
	h.served(t, "eks")
	h.direct.Create(h.secrets, bed.Map{"metadata": bed.Map{"name": "by-hand"}, "data": bed.Map{
		"value.yaml": bed.KubeconfigBytes(t, bed.KubeContext{Name: "any", Endpoint: byHand, User: bed.Admin}),
	}})
	refusesTunnel(t, h.Proxy, byHand.URL, "serves no cluster at this address")
	before := h.data(t, "by-hand")

	// kubectl stands for Flux, but ignores an HTTPS_PROXY for loopback.
	isServed := func(secret, key string) bool {
		kubectl := bed.KubectlWith(t, bed.WriteFile(t, "kubeconfig", h.data(t, secret)[key]))
		kubectl.Output("config", "set-cluster", strings.TrimSpace(kubectl.Output("config", "current-context")), "--proxy-url="+h.ConnectURL)
		result := kubectl.Run("get", "--raw=/version", "--v=8")
		if result.Code != 0 {
			t.Fatalf("%s: %s", secret, result.Stderr)
		}
		return strings.Contains(result.Stderr, "X-Watchproxy-Source")
	}
	h.move(t, "flux", "attach")
	h.served(t, "by-hand")
	if !isServed("eks-kubeconfig", "value") || !isServed("by-hand", "value.yaml") {
		t.Fatal("an attached Secret is not served")
	}

	h.direct.Patch(h.secrets+"/eks-kubeconfig", opaque("eks", eks, bed.Reader))
	if isServed("eks-kubeconfig", "value") {
		t.Error("a Secret that was written anew is served")
	}
	answers(t, h.Admin, "/status", http.StatusOK, "eks-kubeconfig is not attached", "patch")
	h.direct.Grant(h.account, h.namespace, bed.Allow("secrets", "patch"))
	h.direct.Create(h.secrets, opaque("new", h.newCluster(t), bed.Admin))
	for _, name := range []string{"eks", "new"} {
		h.expectPassed(t, name, "")
		if !isServed(name+"-kubeconfig", "value") {
			t.Errorf("%s is not kept attached", name)
		}
	}
	bed.Contains(t, string(h.data(t, "eks-kubeconfig")["value"]), bed.Reader.Token)

	h.move(t, "flux", "detach", "--cluster=by-hand")
	edits := 0
	bed.Eventually(t, func() error { // an owner that heals every edit
		if owners := opaque("eks", eks, bed.Reader); !reflect.DeepEqual(bed.Map{"value": h.data(t, "eks-kubeconfig")["value"]}, owners["data"]) {
			h.direct.Patch(h.secrets+"/eks-kubeconfig", owners)
			edits++
		}
		if h.Metrics().Sum("watchproxy_cluster_passed_through", "reason=owner-undoes") == 0 {
			return fmt.Errorf("the proxy fights on after %d edits", edits)
		}
		return nil
	})
	last := h.direct.Object(h.secrets + "/eks-kubeconfig").ResourceVersion
	h.direct.Create(h.secrets, opaque("later", h.newCluster(t), bed.Admin))
	h.expectPassed(t, "later", "")
	if edits > 3 || h.direct.Object(h.secrets+"/eks-kubeconfig").ResourceVersion != last {
		t.Errorf("the proxy did not give way after %d edits", edits)
	}
	if got := h.data(t, "by-hand"); !reflect.DeepEqual(got, before) || isServed("by-hand", "value.yaml") {
		t.Errorf("detached, it is %s", got)
	}
}

// The files are from the release that replaced a cluster's CA, by its `watchproxy argocd attach`. That only copies the
// server, the token and the CAs, so the test puts in its own.
func TestASecretInTheFirstFormIsServedMigratedAndRestored(t *testing.T) {
	const proxyName = "watchproxy.watchproxy.svc"
	clusterCA, proxyCA := bed.NewCA(t), bed.NewCA(t)
	h := startHub(t, connectListen)
	h.Stop()
	serving := proxyCA.Serving(t, proxyName, "127.0.0.1")
	h.Options.CA, h.Options.Args = proxyCA.Cert, append(h.Options.Args,
		"--tls-cert-file="+bed.WriteFile(t, "tls.crt", serving.Cert), "--tls-private-key-file="+bed.WriteFile(t, "tls.key", serving.Key))
	h.Start()
	prod := relay.StartHTTP(t, h.cluster.Endpoint, relay.HTTPOptions{})
	prod.SetCertificate(clusterCA.APIServing(t))
	fixture := func(name string) []byte {
		content, err := os.ReadFile("testdata/version1/" + name)
		bed.Check(t, err)
		encode := base64.StdEncoding.EncodeToString
		return []byte(strings.NewReplacer("TOKEN", bed.Admin.Token, "https://prod.example:6443", prod.URL,
			"CLUSTER_CA", encode(clusterCA.Cert), "PROXY_CA", encode(proxyCA.Cert)).Replace(string(content)))
	}
	h.direct.Create(h.secrets, fixture("direct.json"))
	direct := h.data(t, "cluster-prod")

	for _, attach := range [][]string{nil, {"argocd", "attach"}, {"argocd", "attach", "--proxy-url=" + h.ConnectURL}} {
		h.direct.Patch(h.secrets+"/cluster-prod", fixture("attached.json"))
		old := h.argoWay(t, "prod", "")
		old.ProxyURL = h.ConnectURL // where its Service leads
		w := newWitness(t, old.client(t))
		if attach != nil {
			h.move(t, attach...)
			migrated := h.argoWay(t, "prod", h.ConnectURL)
			migrated.expectServed(t, true, "migrated")
			migrated.ProxyURL = ""
			migrated.expectServed(t, false, "migrated, with no proxy")
			old.expectServed(t, true, "a client from before")
		}
		h.move(t, "argocd", "detach")
		if got := h.data(t, "cluster-prod"); !reflect.DeepEqual(got, direct) || h.direct.Object(h.secrets+"/cluster-prod").Annotations != nil {
			t.Errorf("after %q and detach, it is %s", attach, got)
		}
		w.isUndisturbed()
	}

	h.direct.Patch(h.secrets+"/cluster-prod", fixture("attached.json"))
	h.direct.Patch(h.secrets+"/cluster-prod", bed.Map{"metadata": bed.Map{"annotations": nil}})
	bed.Contains(t, h.move(t, "argocd", "detach"), "annotation was lost")
}

func TestAnEditIsInEffectForTheNextConnectionThoughTheWatchIsLate(t *testing.T) {
	t.Parallel()
	h := hub{cluster: bed.Shared(t)}
	h.direct = h.cluster.Client(bed.Admin)
	h.namespace = h.direct.NewNamespace()
	h.secrets = bed.Secrets(h.namespace)
	late := relay.StartHTTP(t, h.cluster.Endpoint, relay.HTTPOptions{})
	late.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") {
				w = lateWriter{w}
			}
			next.ServeHTTP(w, r)
		})
	})
	owners := argoSecret(t, "prod", h.newCluster(t), bed.Admin)
	h.direct.Create(h.secrets, owners)
	h.move(t, "argocd", "attach")
	h.Proxy = start(t, bed.Kubeconfig(t, bed.KubeContext{Name: "home", Endpoint: late.Endpoint, User: bed.Admin}),
		connectListen, slowReload, "--cluster-secrets="+h.namespace)
	h.argoWay(t, "prod", h.ConnectURL).expectServed(t, true, "attached")
	h.direct.Patch(h.secrets+"/cluster-prod", owners)
	h.argoWay(t, "prod", h.ConnectURL).expectServed(t, false, "applied again")
}

type lateWriter struct{ http.ResponseWriter }

func (w lateWriter) Write(p []byte) (int, error) {
	time.Sleep(300 * time.Millisecond)
	return w.ResponseWriter.Write(p)
}

func (w lateWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
