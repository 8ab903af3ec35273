package gitops

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// target is a cluster that the controllers deploy three objects to.
type target struct {
	name   string
	direct *bed.Client
	// crd is the kind of those objects on the bare API. Elsewhere they are ConfigMaps.
	crd *bed.CRD
}

func (c target) objects(value string) (all []bed.Map) {
	if c.crd == nil {
		return configMaps(c.name, 3, value)
	}
	for i := range 3 {
		// Argo CD takes a custom resource's empty labels, which the server drops, for a difference.
		all = append(all, c.crd.Object(fmt.Sprint("object-", i), value, "app=test"))
	}
	return all
}

func (c target) firstObject(namespace string) string {
	if c.crd == nil {
		return bed.ConfigMaps(namespace) + "/" + c.name + "-0"
	}
	return c.crd.Path(namespace) + "/object-0"
}

// fleet is the controllers and their targets: prod by a token, edge by a client certificate, and a bare API.
type fleet struct {
	*hub
	argo *argoCD
	flux *flux
	prod *bed.Cluster
	// clusters are prod and edge, and all has the bare API too.
	clusters, all []target
	// value is in each object of the latest commit.
	value, latest string
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{hub: startHub(t), prod: bed.StartCluster(t)}
	bare := f.StartStandalone(t, exec.Command(bed.Tool(t, assets.Standalone)))
	bareAdmin := bed.NewClient(t, bare, bed.Admin)
	f.clusters = []target{{name: "prod", direct: f.prod.Client(bed.Admin)}, {name: "edge", direct: f.admin}}
	f.all = append(slices.Clone(f.clusters), target{"bare", bareAdmin, new(bareAdmin.CreateCRD(bed.CRD{}))})
	f.argo, f.flux = startArgoCD(f.hub), startFlux(f.hub)

	// The hub doubles as edge, which saves a third API server. There Flux impersonates a tenant.
	certificate := f.NewCertificateUser("edge-admin", "system:masters")
	tenant := f.admin.NewServiceAccount(fluxNamespace, "tenant")
	f.flux.addSecret("prod", f.prod.Endpoint, bed.Admin)
	f.flux.addSecret("edge", f.Endpoint, certificate)
	f.flux.addSecret("bare", bare, bed.Admin)
	for _, controller := range f.flux.controllers {
		for _, c := range f.clusters {
			c.direct.CreateNamespace(controller.namespace)
		}
		f.admin.Grant(tenant, controller.namespace, bed.Allow("configmaps", "*"), bed.Allow("secrets", "*"))
		controller.addCluster("prod", bed.Map{})
		controller.addCluster("edge", bed.Map{"serviceAccountName": "tenant"})
		if controller.kind == kustomizations.kind { // Helm keeps its releases in Secrets, which the bare API lacks
			controller.addCluster("bare", bed.Map{})
		}
	}
	f.push()
	for _, c := range f.clusters {
		c.direct.CreateNamespace(argoTarget)
	}
	f.argo.addCluster("prod", f.prod.Endpoint, bed.Admin)
	f.argo.addCluster("edge", f.Endpoint, certificate)
	f.argo.addCluster("bare", bare, bed.Admin)
	return f
}

// namespaces are those that the controllers deploy to in a target.
func (f *fleet) namespaces(c target) []string {
	all := []string{argoTarget}
	for _, controller := range f.flux.deployingTo(c.name) {
		all = append(all, controller.namespace)
	}
	return all
}

// push commits a new value for every object.
func (f *fleet) push() {
	f.value = bed.UniqueName("value")
	folders := map[string][]bed.Map{}
	for _, c := range f.all {
		for _, namespace := range f.namespaces(c) {
			folders[namespace+"/"+c.name] = c.objects(f.value)
		}
	}
	f.latest = f.commit(folders)
	for _, controller := range f.flux.controllers {
		controller.publish(f.latest)
	}
}

// sync has the controllers look at the targets again, and checks that those hold the latest commit.
func (f *fleet) sync(targets []target) {
	f.t.Helper()
	for _, c := range targets {
		f.argo.sync(c.name, f.latest)
		for _, controller := range f.flux.deployingTo(c.name) {
			controller.sync(c.name, f.latest)
		}
		for _, namespace := range f.namespaces(c) {
			bed.Check(f.t, f.holdsLatest(c, namespace))
		}
	}
}

func (f *fleet) holdsLatest(c target, namespace string) error {
	if object := c.direct.Object(c.firstObject(namespace)); !strings.Contains(string(object.Raw), `"value":"`+f.value) {
		return fmt.Errorf("%s lacks %s: %s", c.name, f.value, object.Raw)
	}
	return nil
}

// mendDrift edits an object of each controller behind its back. Argo CD must notice by its watch alone.
func (f *fleet) mendDrift(targets []target) {
	f.t.Helper()
	for _, c := range targets {
		for _, namespace := range f.namespaces(c) {
			c.direct.Patch(c.firstObject(namespace), c.objects("drift")[0])
		}
	}
	for _, c := range targets {
		wait(f.t, func() error { return f.holdsLatest(c, argoTarget) })
	}
	f.sync(targets)
}

// undisturbed does something under running controllers, and has them look again. No Application of the targets may
// be anything but in sync meanwhile, and none of Flux's objects may fail. Then drift must still be mended.
func (f *fleet) undisturbed(step string, targets []target, do func()) {
	f.t.Helper()
	f.t.Log(step)
	applications, fluxWatches := f.admin.Watch(f.argo.applications), map[*fluxController]*bed.Watch{}
	for _, controller := range f.flux.controllers {
		fluxWatches[controller] = f.admin.Watch(controller.objects)
	}
	do()
	f.sync(targets)
	isTarget := func(name string) bool {
		return slices.ContainsFunc(targets, func(c target) bool { return c.name == name })
	}
	for _, event := range f.eventsUntilNow(applications, f.argo.applications) {
		var app application
		event.Object.Decode(f.t, &app)
		if isTarget(app.Metadata.Labels["cluster"]) && (app.Status.Sync.Status != "Synced" || app.Operation != nil) {
			f.t.Errorf("%s: %s was at %+v", step, app.Metadata.Name, app.Status)
		}
	}
	for controller, watch := range fluxWatches {
		for _, event := range f.eventsUntilNow(watch, controller.objects) {
			var o fluxObject
			event.Object.Decode(f.t, &o)
			if isTarget(o.Metadata.Name) && o.ready() == "False" {
				f.t.Errorf("%s: the %s of %s was at %+v", step, controller.kind, o.Metadata.Name, o.Status)
			}
		}
	}
	f.mendDrift(targets)
}

// eventsUntilNow marks an object of the collection, and reads the watch up to that mark.
func (f *fleet) eventsUntilNow(watch *bed.Watch, collection string) []bed.Event {
	defer watch.Close()
	mark := bed.UniqueName("mark")
	f.admin.Patch(collection+"/"+f.admin.List(collection).Items[0].Name, annotation("example.com/mark", mark))
	return watch.Until(func(e bed.Event) bool { return e.Object.Annotations["example.com/mark"] == mark })
}

func (f *fleet) applicationUIDs() (uids []string) {
	for _, app := range f.admin.List(f.argo.applications).Items {
		uids = append(uids, app.UID)
	}
	return uids
}

// waitWatching waits until Argo CD's watches of each target are the proxy's.
func waitWatching(t *testing.T, proxy *bed.Proxy, targets []target) {
	t.Helper()
	for _, c := range targets {
		wait(t, func() error {
			if proxy.Metrics().Sum("watchproxy_consumers", "cluster="+c.name, "source=cache") == 0 {
				return fmt.Errorf("the proxy has no shared watch of %s", c.name)
			}
			return nil
		})
	}
}

func TestTheControllersMoveBehindASharedProxyAndBackUndisturbed(t *testing.T) {
	f := startFleet(t)
	f.sync(f.clusters)
	f.argo.refresh("bare", func(app application) bool { // which Argo CD can't use directly
		return app.Status.Sync.Status == "Unknown" && strings.Contains(fmt.Sprint(app.Status.Conditions), "failed to get api resources")
	})
	uids := f.applicationUIDs()

	proxy := f.startProxy()
	f.undisturbed("attach", f.clusters, func() {
		f.move("argocd", "attach", "--proxy-url="+proxy.ConnectURL)
		for _, c := range f.all {
			f.flux.attach(c.name, proxy)
		}
		f.sync(f.all)
		waitWatching(t, proxy, f.all)
	})
	f.push()
	f.sync(f.all)
	f.mendDrift(f.all)

	f.undisturbed("restart the API server", f.all, func() {
		f.prod.Restart()
		wait(t, func() error { return bed.NewClient(t, proxy.Tunnel(f.prod.URL), bed.Admin).Probe("/readyz") })
	})
	f.undisturbed("restart the proxy", f.all, func() {
		proxy.Restart()
		waitWatching(t, proxy, f.all)
	})
	f.undisturbed("detach, with no proxy", f.clusters, func() {
		proxy.Stop()
		f.move("argocd", "detach")
		for _, c := range f.all {
			f.flux.detach(c.name)
		}
	})
	f.push()
	f.sync(f.clusters)
	if now := f.applicationUIDs(); !slices.Equal(now, uids) || len(uids) != len(f.all) {
		t.Errorf("the Applications were %q, and are %q", uids, now)
	}
}
