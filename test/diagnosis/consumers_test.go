package diagnosis_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// This one breaks the whole cluster's discovery, so it runs alone and mends it at the end.
func TestDoctorNamesDeadWebhooksAndAPIServices(t *testing.T) {
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	dead := bed.Map{"url": "https://" + bed.FreeAddress(t), "caBundle": cluster.CA}
	create := func(collection string, object bed.Map) {
		path := collection + "/" + admin.Create(collection, object).Name
		t.Cleanup(func() { admin.Delete(path) })
	}

	create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", bed.Map{
		"metadata": bed.Map{"name": namespace},
		"webhooks": []bed.Map{{
			"name": "policy.example.com", "clientConfig": dead, "sideEffects": "None", "admissionReviewVersions": []string{"v1"},
			"namespaceSelector": bed.Map{"matchLabels": bed.Map{"kubernetes.io/metadata.name": namespace}},
			"rules":             []bed.Map{{"operations": []string{"CREATE"}, "apiGroups": []string{""}, "apiVersions": []string{"v1"}, "resources": []string{"configmaps"}}},
		}},
	})
	create("/apis/apiregistration.k8s.io/v1/apiservices", bed.Map{
		"metadata": bed.Map{"name": "v1.metrics.example.com"},
		"spec": bed.Map{
			"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
			"service": bed.Map{"namespace": namespace, "name": "gone"}, "insecureSkipTLSVerify": true,
		},
	})
	crd := admin.CreateCRD(bed.CRD{})
	admin.Create(crd.Path(namespace), crd.Object("stored-as-v1", "x"))
	version := func(name string, storage bool) bed.Map {
		return bed.Map{"name": name, "served": true, "storage": storage, "schema": bed.Map{"openAPIV3Schema": crd.Schema}}
	}
	admin.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{
		"versions":   []bed.Map{version("v1", true), version("v2", false)},
		"conversion": bed.Map{"strategy": "Webhook", "webhook": bed.Map{"clientConfig": dead, "conversionReviewVersions": []string{"v1"}}},
	}})
	defer func() {
		admin.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{"conversion": bed.Map{"strategy": "None", "webhook": nil}}})
		bed.Eventually(t, func() error { return admin.Probe("/apis/" + crd.Group + "/v2/" + crd.Plural + "?resourceVersion=0") })
	}()
	bed.WaitFor(t, "all three faults hold", true, func() bool {
		return admin.Do(http.MethodGet, "/apis/"+crd.Group+"/v2/"+crd.Plural, nil).Code >= http.StatusTooManyRequests &&
			admin.Do(http.MethodGet, "/apis/metrics.example.com/v1", nil).Code == http.StatusServiceUnavailable &&
			admin.Do(http.MethodPost, bed.ConfigMaps(namespace)+"?dryRun=All", bed.ConfigMap("a", "b")).Code == http.StatusInternalServerError
	})

	config := kubeconfig(t, cluster.Endpoint, bed.Admin)
	found := doctor(t, config, "--for=argocd", "-n", namespace)["leaf"]
	found.has(t, "fault", "webhook", `admission webhook "policy.example.com"`, "validatingwebhookconfigurations")
	args := []string{"--for=argocd"}
	for _, glob := range slices.Concat(
		found.has(t, "fault", "webhook", crd.Plural, "conversion webhook", "spec.conversion").Hide,
		found.has(t, "fault", "apiservice", "kubectl describe apiservice v1.metrics.example.com").Hide,
	) {
		args = append(args, "--hide="+glob)
	}
	doctor(t, config, args...)["leaf"].isHealthy(t)
}

func TestDoctorForArgoCDOffersHideLinesOrRBAC(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	argo := cluster.NewUser()
	cluster.Client(bed.Admin).Grant(argo, "", bed.Read("configmaps"), bed.Read("events.events.k8s.io"))
	config := kubeconfig(t, cluster.Endpoint, argo)
	args := []string{"--for=argocd", "--resource=configmaps,events,secrets"}

	text := doctorText(t, config, args...)
	says(t, "doctor", text.Stdout, "Argo CD fail the whole cluster", "--hide 'events.'\n", "--hide 'secrets.'\n")
	if strings.Count(text.Stdout, "--hide") != 2 {
		t.Errorf("it hides too much:\n%s", text.Stdout)
	}
	doctor(t, config, "--for=argocd", "--resource=configmaps,events", "--hide=events.")["leaf"].isHealthy(t)
	doctor(t, config, append(args, "--hide-unlistable")...)["leaf"].has(t, "note", "rbac", "--hide-unlistable")

	apply(t, cluster, printedManifest(t, text))
	bed.WaitFor(t, "the cluster is healthy", true, func() bool { return doctor(t, config, args...)["leaf"].OK })
}

func TestWhatTheShimFillsInIsANote(t *testing.T) {
	t.Parallel()
	bare := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	bare.Use(relay.Answer(relay.Path("/version", "/openapi/v2"), http.StatusNotFound))
	config := kubeconfig(t, bare.Endpoint, bed.Admin)

	found := doctor(t, config, "--for=argocd", "--resource=pods")["leaf"]
	found.isHealthy(t)
	found.has(t, "note", "", "/version")
	found.has(t, "note", "", "/openapi/v2")
	doctor(t, config, "--for=argocd", "--resource=pods", "--disable-shim=version")["leaf"].has(t, "fault", "not-found", "/version", "--disable-shim")
}

func TestDoctorForFluxGivesTheRightsToApply(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	flux := admin.NewServiceAccount(namespace, "flux")
	config := kubeconfig(t, cluster.Endpoint, bed.Admin)
	args := []string{"--for=flux", "--as=" + flux.Name, "-n", namespace}
	doctor(t, config, args...)["leaf"].has(t, "fault", "rbac", flux.Name, "apply", "--resource")

	args = append(args, "--resource=configmaps")
	apply(t, cluster, doctor(t, config, args...)["leaf"].has(t, "fault", "rbac", "configmaps").Manifest)
	bed.WaitFor(t, "the cluster is healthy", true, func() bool { return doctor(t, config, args...)["leaf"].OK })
	if names := admin.List(bed.ConfigMaps(namespace)).Names(); len(names) != 0 {
		t.Errorf("doctor left %q behind", names)
	}
	cluster.Client(flux).Apply(bed.ConfigMaps(namespace)+"/a", bed.ConfigMap("a", "b"))
}

func TestDoctorEndsInTimeWhateverHangs(t *testing.T) {
	t.Parallel()
	silent := relay.StartHTTP(t, bed.Shared(t).Endpoint, relay.HTTPOptions{})
	silent.Use(relay.Stall(relay.Any))
	doctor(t, kubeconfig(t, silent.Endpoint, bed.Admin), "--timeout=500ms")["leaf"].has(t, "fault", "timeout", "did not answer in time")
}
