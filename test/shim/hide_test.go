package shim_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var hideUnlistable = []string{"--hide-unlistable", "--unlistable-after=1s"}

func TestHiddenResourcesLeaveDiscoveryAndStayReadable(t *testing.T) {
	t.Parallel()
	r := start(t, nil, "--hide=pod*.", "--hide=*.batch", "--hide=leases")
	waitAdvertised(t, r.proxied,
		[]string{"v1/configmaps", "apps/v1/deployments", "policy/v1/poddisruptionbudgets"},
		[]string{"v1/pods", "v1/pods/log", "v1/podtemplates", "batch/v1", "batch/v1/jobs", "coordination.k8s.io/v1", "coordination.k8s.io/v1/leases"})
	expect(t, "a hidden resource", r.proxied.Do("GET", bed.Collection("batch/v1", "jobs", "default"), nil), http.StatusOK, "")
	expect(t, "an untouched document", r.proxied.Get("/apis/apps/v1"), http.StatusOK, "forward")
}

func TestFilteredDiscoveryHasItsOwnETag(t *testing.T) {
	t.Parallel()
	r := start(t, nil, "--hide=pods")
	client := r.proxied.With("Accept", aggregated)
	plain := client.Get("/api/v1")
	zipped := client.With("Accept-Encoding", "gzip").Get("/api/v1")
	unzipper, err := gzip.NewReader(bytes.NewReader(zipped.Body))
	bed.Check(t, err)
	if body, err := io.ReadAll(unzipper); err != nil || !bytes.Equal(body, plain.Body) {
		t.Errorf("the compressed document differs: %v", err)
	}
	expect(t, "with our ETag", client.With("If-None-Match", plain.Header.Get("ETag")).Do("GET", "/api/v1", nil), http.StatusNotModified, "shim")

	theirs := r.direct.With("Accept", aggregated).Get("/api")
	ours := client.With("If-None-Match", theirs.Header.Get("ETag")).Do("GET", "/api", nil)
	if ours.Code != http.StatusOK || bytes.Contains(ours.Body, []byte(`"pods"`)) || ours.Header.Get("Content-Type") != theirs.Header.Get("Content-Type") {
		t.Errorf("with the cluster's ETag: %d %v %.200s", ours.Code, ours.Header, ours.Body)
	}
	protobuf := r.proxied.With("Accept", "application/vnd.kubernetes.protobuf").Get("/api/v1")
	if !bytes.Equal(protobuf.Body, plain.Body) {
		t.Errorf("asking for protobuf gets round the filter: %.100q", protobuf.Body)
	}
}

func TestAForbiddenKindIsHiddenOnlyFromThoseWhoAreForbiddenIt(t *testing.T) {
	t.Parallel()
	forbid := []relay.Middleware{
		relay.Answer(relay.Resource("podtemplates"), http.StatusForbidden),
		relay.Answer(relay.Resource("limitranges").And(relay.Token(bed.Reader.Token)), http.StatusForbidden),
	}
	r := start(t, forbid, hideUnlistable...)
	r.proxy.WaitLog(`"resource":"/api/v1/limitranges"`)
	waitAdvertised(t, r.proxied, []string{"v1/limitranges"}, []string{"v1/podtemplates"})

	r.link.Use()
	waitAdvertised(t, r.proxied, []string{"v1/podtemplates"}, nil)
	r.proxy.WaitLog(`"resource":"/api/v1/podtemplates","time"`)
}

func TestAnOutageOfStorageHidesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, []relay.Middleware{relay.Answer(relay.Lists(""), http.StatusInternalServerError)}, "--hide-unlistable", "--unlistable-after=100ms")
	bed.WaitFor(t, "three surveys", true, func() bool { return r.link.Count(relay.Lists("configmaps")) > 3 })
	if strings.Contains(r.proxy.Log(), "hiding") {
		t.Error("something was hidden")
	}
	waitAdvertised(t, r.proxied, []string{"v1/configmaps", "apps/v1/deployments"}, nil)
}

// This test is not parallel, because its broken APIs would disturb the clients of other tests.
func TestADeadWebhookAndADeadAPIServiceAreHiddenUntilTheyHeal(t *testing.T) {
	r := start(t, nil, hideUnlistable...)
	crd := r.direct.CreateCRD(bed.CRD{})
	r.direct.Create(crd.Path("default"), crd.Object("a", "1"))
	schema := bed.Map{"openAPIV3Schema": crd.Schema}
	r.direct.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{
		"versions": []bed.Map{{"name": "v1", "served": true, "storage": true, "schema": schema}, {"name": "v2", "served": true, "storage": false, "schema": schema}},
		"conversion": bed.Map{"strategy": "Webhook", "webhook": bed.Map{
			"conversionReviewVersions": []string{"v1"}, "clientConfig": bed.Map{"url": "https://" + bed.FreeAddress(t)},
		}},
	}})
	converted := crd.Group + "/v2/" + crd.Plural

	extension, connectBackend := addAPIService(t, r.direct)
	waitAdvertised(t, r.direct, []string{converted, extension}, nil)

	waitAdvertised(t, r.proxied, []string{"v1/configmaps"}, []string{converted, extension})
	expectText(t, r.proxy.WaitLog(`"resource":"/apis/`+converted+`"`), "conversion webhook")
	expectText(t, string(r.proxy.Admin.Get("/status").Body), "/apis/"+extension, "/apis/"+converted)
	bed.NewKubectl(t, r.proxy.Endpoint, bed.Admin).Output("api-resources")

	r.direct.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{"conversion": bed.Map{"strategy": "None", "webhook": nil}}})
	connectBackend()
	waitAdvertised(t, r.proxied, []string{converted, crd.APIVersion() + "/" + crd.Plural, extension + "/samples"}, nil)
}

// addAPIService registers a group version whose Service doesn't exist until connect is called.
func addAPIService(t *testing.T, admin *bed.Client) (groupVersion string, connect func()) {
	t.Helper()
	name := bed.UniqueName("extension")
	group := name + ".example.com"
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/v1":         `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"` + group + `/v1","resources":[{"name":"samples","kind":"Sample","verbs":["list"]}]}`,
		"/v1/samples": `{"items":[]}`,
	} {
		mux.HandleFunc("/apis/"+group+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	backend := httptest.NewTLSServer(mux)
	t.Cleanup(backend.Close)

	const apiServices = "/apis/apiregistration.k8s.io/v1/apiservices"
	admin.Create(apiServices, bed.Map{"metadata": bed.Map{"name": "v1." + group}, "spec": bed.Map{
		"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
		"service": bed.Map{"namespace": "default", "name": name, "port": backend.Listener.Addr().(*net.TCPAddr).Port},
	}})
	t.Cleanup(func() {
		_, err := admin.Try("DELETE", apiServices+"/v1."+group, nil)
		bed.Check(t, err)
	})
	return group + "/v1", func() {
		admin.Create(bed.Collection("v1", "services", "default"), bed.Map{
			"metadata": bed.Map{"name": name}, "spec": bed.Map{"type": "ExternalName", "externalName": "127.0.0.1"},
		})
	}
}
