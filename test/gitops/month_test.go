package gitops

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	// serverName picks the certificate of the remote API server that can be replaced while it runs.
	serverName = "remote.test"
	// jitter is by how much one failure's length differs from run to run: a Kustomization's retryInterval.
	jitter = 5 * time.Second
)

// month is the controllers, and the owner of their Secrets. All their remote clusters are addresses of one API server.
type month struct {
	*fleet
	// servingFile has the certificate and key for serverName, and bundle is what the owner says that they have for a CA.
	servingFile string
	bundle      []byte
	owned       map[string]*owned
	// sidecars has Argo CD's first. It is empty in a direct run.
	sidecars []*sidecar
	failures *failures
}

// owned is what the owner knows of a cluster.
type owned struct {
	url        string
	user       bed.User
	namespaces string
}

func startMonth(t *testing.T) *month {
	m := &month{fleet: &fleet{hub: startHub(t)}, servingFile: bed.WriteFile(t, "serving.pem", nil), owned: map[string]*owned{}}
	ca := bed.NewCA(t)
	m.serveWith(ca)
	m.bundle, m.prod = ca.Cert, bed.StartCluster(t, fmt.Sprintf("--tls-sni-cert-key=%s,%[1]s:%s", m.servingFile, serverName))
	m.hasOwnCluster = true
	m.argo, m.flux = startArgoCD(m.hub), startFlux(m.hub)
	m.argo.restartController([]string{"KUBECONFIG=" + m.podKubeconfig(bed.WriteFile(t, "ca.crt", m.CA))})
	for _, namespace := range m.targetNamespaces() {
		m.prod.Client(bed.Admin).CreateNamespace(namespace)
	}
	m.admin.CreateNamespace(argoTarget)
	for _, name := range []string{"edge", "new", "team"} { // or Argo CD may first try a commit that lacks the folder
		m.commit(map[string][]bed.Map{argoTarget + "/" + name: configMaps(name, 3, "first")})
	}
	m.all = []target{{name: inCluster, direct: m.admin}}
	m.add("prod", &owned{url: m.newAddress(), user: m.newAccount("")})
	m.add("edge", &owned{url: m.newAddress(), user: m.prod.NewCertificateUser("edge", "system:masters")})
	m.argo.addOwnCluster()
	return m
}

func (m *month) targetNamespaces() []string {
	all := []string{argoTarget}
	for _, c := range m.flux.controllers {
		all = append(all, c.namespace)
	}
	return all
}

func (m *month) serveWith(ca *bed.CA) {
	pair := ca.Serving(m.t, serverName)
	bed.Check(m.t, os.WriteFile(m.servingFile+"~", slices.Concat(pair.Cert, pair.Key), 0o600))
	bed.Check(m.t, os.Rename(m.servingFile+"~", m.servingFile))
}

func (m *month) newAddress() string { return proxiable(relay.StartTCP(m.t, m.prod.Endpoint).URL) }

// newAccount may do anything in these namespaces. "" stands for all.
func (m *month) newAccount(namespaces ...string) bed.User {
	admin := m.prod.Client(bed.Admin)
	user := admin.NewServiceAccount("default", bed.UniqueName("manager"))
	for _, namespace := range namespaces {
		admin.Grant(user, namespace, bed.Rule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}})
	}
	return user
}

func (m *month) add(name string, cluster *owned) {
	m.owned[name], m.all = cluster, append(m.all, target{name: name, direct: m.prod.Client(bed.Admin)})
	argo, flux := m.secrets(name)
	m.admin.Create(bed.Secrets(fluxNamespace), flux)
	for _, c := range m.flux.controllers {
		c.addSource(name)
	}
	m.push()
	for _, c := range m.flux.controllers {
		c.addObject(name, bed.Map{})
	}
	m.admin.Create(bed.Secrets(argoNamespace), argo)
}

func (m *month) secrets(name string) (argo, flux bed.Map) {
	cluster := m.owned[name]
	endpoint := bed.Endpoint{URL: cluster.url, CA: m.bundle, ServerName: serverName}
	argo = argoSecret(m.t, name, endpoint, cluster.user)
	argo["stringData"].(bed.Map)["namespaces"] = cluster.namespaces
	return argo, fluxSecret(m.t, name, endpoint, cluster.user)
}

// apply writes a cluster's Secrets anew, from what the owner knows.
func (m *month) apply(name string) {
	argo, flux := m.secrets(name)
	m.admin.Patch(bed.Secrets(argoNamespace)+"/cluster-"+name, argo)
	m.admin.Patch(bed.Secrets(fluxNamespace)+"/"+name+"-kubeconfig", flux)
}

// replaceToken edits a cluster's Secrets in place, so that they stay attached.
func (m *month) replaceToken(name, old, next string) {
	for path, key := range map[string]string{
		bed.Secrets(argoNamespace) + "/cluster-" + name: "config", bed.Secrets(fluxNamespace) + "/" + name + "-kubeconfig": "value",
	} {
		var secret struct{ Data map[string][]byte }
		m.admin.Object(path).Decode(m.t, &secret)
		m.admin.Patch(path, bed.Map{"stringData": bed.Map{key: strings.Replace(string(secret.Data[key]), old, next, 1)}})
	}
}

// awaitFailure has a cluster looked at again, until its Application and its Kustomization are seen to fail.
func (m *month) awaitFailure(name string) {
	m.argo.refresh(name, func(app application) bool { return app.Status.Sync.Status == "Unknown" })
	kustomize := m.flux.controllers[0]
	m.admin.Patch(kustomize.objects+"/"+name, annotation("reconcile.fluxcd.io/requestedAt", bed.UniqueName("request")))
	wait(m.t, func() error { return m.failures.expect("Application "+name, "Kustomization "+name) })
}

func (m *month) applyBundle(bundle []byte) {
	m.bundle = bundle
	for name := range m.owned {
		m.apply(name)
	}
}

// restartPods gives each controller a sidecar, or none.
func (m *month) restartPods(withSidecars bool) {
	old, plain := m.sidecars, []string{"KUBECONFIG=" + m.podKubeconfig(bed.WriteFile(m.t, "ca.crt", m.CA))}
	m.sidecars = nil
	env := func(namespace string) []string {
		if !withSidecars {
			return plain
		}
		m.sidecars = append(m.sidecars, m.startSidecar(namespace))
		return m.sidecars[len(m.sidecars)-1].env
	}
	m.argo.restartController(env(argoNamespace))
	for _, c := range m.flux.controllers {
		c.restart(env(fluxNamespace))
	}
	for _, s := range old {
		s.Stop()
	}
}

// deploy has a new commit applied everywhere.
func (m *month) deploy() {
	m.t.Helper()
	m.push()
	m.sync(m.all)
}

// awaitAttached waits until --keep-attached has done its work.
func (m *month) awaitAttached() {
	for _, s := range m.sidecars {
		wait(m.t, func() error {
			if n := s.Metrics().Sum("watchproxy_cluster_passed_through", "reason=not-attached"); n > 0 {
				return fmt.Errorf("%v clusters are not attached", n)
			}
			return nil
		})
	}
}

// expectServed has drift mended, which must go through each sidecar, if there are any.
func (m *month) expectServed(event string) {
	m.t.Helper()
	count := func() map[string]float64 {
		counts := map[string]float64{}
		for i, s := range m.sidecars {
			for _, c := range m.all {
				counts[fmt.Sprint(c.name, " in sidecar ", i)] = s.requests(c.name)
			}
		}
		return counts
	}
	before := count()
	m.mendDrift(m.all)
	for key, after := range count() {
		if after <= before[key] {
			m.t.Errorf("%s: %s got no request", event, key)
		}
	}
	if len(m.sidecars) > 0 {
		waitWatching(m.t, m.sidecars[0].Proxy, m.all)
	}
}

// events are in the order that they happen. withSidecars is false in the direct run.
var events = []struct {
	name   string
	happen func(m *month, withSidecars bool)
}{
	{"the proxy is put in", func(m *month, withSidecars bool) {
		if withSidecars {
			m.move("argocd", "attach")
			m.move("flux", "attach")
		}
		m.restartPods(withSidecars)
	}},
	{"a new cluster", func(m *month, _ bool) { m.add("new", &owned{url: m.newAddress(), user: m.newAccount("")}) }},
	{"a Secret is applied again", func(m *month, _ bool) { m.apply("prod") }},
	{"its annotations are replaced", func(m *month, _ bool) {
		for _, path := range []string{bed.Secrets(argoNamespace) + "/cluster-prod", bed.Secrets(fluxNamespace) + "/prod-kubeconfig"} {
			m.admin.Patch(path, bed.Map{"metadata": bed.Map{"annotations": nil}})
			m.admin.Patch(path, annotation("team", "a"))
		}
	}},
	{"a token is rotated", func(m *month, _ bool) {
		old := strings.TrimPrefix(m.owned["prod"].user.Name, "system:serviceaccount:default:")
		m.owned["prod"].user = m.newAccount("")
		m.apply("prod")
		m.deploy()
		m.prod.Client(bed.Admin).Delete(bed.Collection("v1", "serviceaccounts", "default") + "/" + old)
	}},
	// This one fails directly too, which shows that failures are seen.
	{"a wrong token is written, and then mended", func(m *month, _ bool) {
		right, wrong := m.owned["new"].user.Token, bed.UniqueName("wrong")
		m.replaceToken("new", right, wrong)
		m.awaitFailure("new")
		m.replaceToken("new", wrong, right)
		m.sync(slices.DeleteFunc(slices.Clone(m.all), func(c target) bool { return c.name != "new" }))
	}},
	{"a certificate is renewed", func(m *month, _ bool) {
		m.owned["edge"].user = m.prod.NewCertificateUser("edge", "system:masters")
		m.apply("edge")
	}},
	{"the CA is rotated", func(m *month, _ bool) {
		next := bed.NewCA(m.t)
		m.applyBundle(slices.Concat(m.bundle, next.Cert))
		m.deploy()
		m.serveWith(next)
		wait(m.t, func() error {
			return bed.NewClient(m.t, bed.Endpoint{URL: m.prod.URL, CA: next.Cert, ServerName: serverName}, bed.Admin).Probe("/version")
		})
		m.applyBundle(next.Cert)
	}},
	{"a team gets a namespaced Secret", func(m *month, _ bool) {
		m.add("team", &owned{url: m.owned["prod"].url + "?team", user: m.newAccount(m.targetNamespaces()...), namespaces: argoTarget})
	}},
	{"the proxy is killed", func(m *month, _ bool) {
		for _, s := range m.sidecars {
			s.Kill()
		}
		m.push() // work arrives while it is down
		for _, s := range m.sidecars {
			s.Start()
		}
	}},
	{"the proxy is taken out", func(m *month, _ bool) { m.restartPods(false) }},
}

// runMonth returns the failures of each event.
func runMonth(t *testing.T, withSidecars bool) (all []map[string]failure) {
	m := startMonth(t)
	m.sync(m.all)
	m.failures = m.timeFailures()
	for _, event := range events {
		began := time.Now()
		event.happen(m, withSidecars)
		m.deploy() // while the Secrets are as their owner left them
		m.awaitAttached()
		m.expectServed(event.name)
		wait(t, func() error {
			taken, err := m.failures.take()
			if err == nil {
				all = append(all, taken)
			}
			return err
		})
		t.Logf("%s: took %s, with the failures %v", event.name, time.Since(began).Round(time.Second), all[len(all)-1])
	}
	return all
}

func TestNothingFailsForLongerWithASidecarThanDirectly(t *testing.T) {
	var direct, attached []map[string]failure
	// Side by side, both runs meet the same load on the machine.
	var runs sync.WaitGroup
	runs.Go(func() { t.Run("direct", func(t *testing.T) { direct = runMonth(t, false) }) })
	runs.Go(func() { t.Run("sidecar", func(t *testing.T) { attached = runMonth(t, true) }) })
	runs.Wait()
	if direct == nil { // it failed, or was left out
		direct = make([]map[string]failure, len(events))
	}
	for i, failures := range attached {
		for key, f := range failures {
			if alike := direct[i][key]; alike.cause == "" || f.lasted > alike.lasted+jitter {
				t.Errorf("%s: %s failed for %s, and directly for %s: %s", events[i].name, key, f.lasted, alike.lasted, f.cause)
			}
		}
	}
}
