package differential_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	invalid = "forward/invalid-query"
	foreign = "forward/foreign-page"
)

func TestMalformedParametersGetTheClustersOwnRefusal(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "a", "b")
	ours := r.proxied.List(query(path, "limit=1", notOlderThan+now)).Metadata
	token := func(format, version, start string) string {
		return "continue=" + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"v":%q,"rv":%s,"start":"%s","watchproxy":true}`, format, version, start))
	}
	for _, c := range []struct{ parameters, list, watch string }{
		{"labelSelector=" + url.QueryEscape("a in (b"), invalid, invalid},
		{"labelSelector=" + url.QueryEscape("a=b c"), invalid, invalid},
		{"labelSelector=" + url.QueryEscape("a>b"), invalid, invalid},
		{"labelSelector=%FF=é", invalid, invalid},
		{"fieldSelector=metadata.name", invalid, invalid},
		{"fieldSelector=metadata.name=a%5Cb", invalid, invalid},
		{"fieldSelector=no.such=field", "forward/field-selector", "forward/field-selector"},
		{"resourceVersion=abc", "forward/opaque-version", "forward/opaque-version"},
		{"resourceVersion=-1", "forward/opaque-version", "forward/opaque-version"},
		{"resourceVersion=99999999999999999999", "forward/opaque-version", "forward/opaque-version"},
		{streaming + "&resourceVersion=abc", invalid, "forward/opaque-version"},
		{changesOnly + "&resourceVersion=abc", invalid, "forward/opaque-version"},
		{"resourceVersionMatch=NotOlderThan", invalid, invalid},
		{"resourceVersionMatch=Newest&resourceVersion=" + now, invalid, invalid},
		{exactly + "0", "forward/exact-version", invalid},
		{"sendInitialEvents=true&resourceVersionMatch=Exact", invalid, invalid},
		{"limit=many", invalid, invalid},
		{"limit=", invalid, invalid},
		{"limit=99999999999999999999", invalid, invalid},
		{"timeoutSeconds=soon", invalid, invalid},
		{"timeout=soon", invalid, ""},
		{"limit=1&continue=rubbish", foreign, ""},
		{"limit=1&continue=" + ours.Continue + "=", foreign, ""},
		{"limit=1&continue=" + ours.Continue + "&resourceVersion=" + now, invalid, ""},
		{token("meta.k8s.io/v2", ours.ResourceVersion, `a\u0000`), foreign, ""},
		{token("meta.k8s.io/v1", "0", `a\u0000`), foreign, ""},
		{token("meta.k8s.io/v1", ours.ResourceVersion, ""), foreign, ""},
		{token("meta.k8s.io/v1", ours.ResourceVersion, `../a\u0000`), foreign, ""},
	} {
		for verb, want := range map[string]string{"watch=false": c.list, "watch=true": c.watch} {
			if want == "" {
				continue
			}
			// Should either side take the watch, it ends.
			request := query(path, c.parameters, verb)
			if verb == "watch=true" && c.parameters != "timeoutSeconds=soon" {
				request += "&timeoutSeconds=5"
			}
			got, direct := r.proxied.list(t, plainJSON, request), r.direct.list(t, plainJSON, request)
			expectOrigin(t, request, got, want)
			expectSameAnswer(t, request, got, direct)
			expectEqual(t, request+": refused", direct.Code >= http.StatusBadRequest, true)
		}
	}
}

func TestOddButValidQueriesGetTheClustersAnswer(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	path := configMaps.path(namespace)
	r.direct.Create(path, bed.ConfigMap("numbered", "", "rank=7", "blank="))
	now := r.fill(t, configMaps, path, "a", "b")
	for parameters, want := range map[string]string{
		"watch=0": shared, "watch=FALSE": shared, "limit=0": shared, "limit=%2B2": shared, "continue=": shared,
		"labelSelector=&fieldSelector=": shared, "labelSelector=%20": shared, "fieldSelector=,": shared,
		"labelSelector=rank%3E5": shared, "labelSelector=blank=": shared, "labelSelector=tier+notin+(web)": shared,
		"fieldSelector=metadata.name=": shared, "fieldSelector=metadata.name==a,metadata.name=b": shared,
		"fieldSelector=metadata.name=a/b": shared, "fieldSelector=metadata.namespace=elsewhere": shared,
		"fieldSelector=metadata.namespace!=" + namespace: shared, "fieldSelector=metadata.name!=a&limit=1": shared,
		"allowWatchBookmarks=true&timeoutSeconds=30&timeout=30s&includeObject=Object": shared,

		"limit=-1": invalid, "labelSelector=tier&labelSelector=rank": invalid, "labelSelector=tier;a": invalid, "labelSelector=%zz": invalid,
		"shardSelector=": "forward/unknown-parameter", "LabelSelector=tier": "forward/unknown-parameter", "pretty=false": "forward/unknown-parameter",
	} {
		request := query(path, notOlderThan+now, parameters)
		got := r.proxied.list(t, plainJSON, request)
		expectOrigin(t, request, got, want)
		expectSameList(t, request, got, r.direct.list(t, plainJSON, request))
	}

	for parameter, want := range map[string]string{"watch=": shared, "watch=no": shared, "watch=1&limit=1": shared, "watch=true&color=red": "forward/unknown-parameter"} {
		w := r.proxied.Watch(query(path, parameter, "fieldSelector=metadata.name=a"))
		expectOrigin(t, parameter, w.Response, want)
		w.Expect(bed.Added, "a")
	}
}

func TestOtherFormatsAndPathsAreForwarded(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	path := configMaps.path(namespace)
	r.fill(t, configMaps, path, "a")
	versions := regexp.MustCompile(`resourceVersion"?: ?"\d+"`)
	compare := func(accept, path, want string) {
		t.Helper()
		request := query(path, "resourceVersion=0")
		got, direct := r.proxied.With("Accept", accept).Do(http.MethodGet, request, nil), r.direct.With("Accept", accept).Do(http.MethodGet, request, nil)
		got.Body, direct.Body = versions.ReplaceAll(got.Body, nil), versions.ReplaceAll(direct.Body, nil)
		expectOrigin(t, accept+" "+request, got, want)
		expectSameAnswer(t, accept+" "+request, got, direct)
	}
	compare("", path+"/a", "forward/single-object") // while no stream runs
	for _, accept := range []string{
		"application/yaml", "application/cbor", "application/cbor,application/json", "text/html", "application/*", "application/json;pretty=1",
		"application/json;q=0.5,application/yaml", "application/json" + asMetadata, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1beta1",
	} {
		compare(accept, path, "forward/unknown-format")
	}
	for _, accept := range []string{"", "*/*", "application/json, */*", "application/yaml;q=0.5,application/json"} {
		compare(accept, path, shared)
	}
	compare("", path+"/", "forward/unusual-path")
	compare("", configMaps.path("No_Such"), "forward/unusual-path")
	compare("", configMaps.path("no-such"), shared)
	compare("", bed.Collection("v1", "nodes", namespace), "forward/unknown-resource")
	compare("", bed.Collection("v1", "nothings", ""), "forward/unknown-resource")

	legacy := r.proxied.Watch("/api/v1/watch/namespaces/" + namespace + "/configmaps")
	expectOrigin(t, "the old watch path", legacy.Response, "cache/shared")
	legacy.Expect(bed.Added, "a")
}

func TestTableRowsHoldWhatIncludeObjectAsksFor(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := configMaps.path(r.direct.NewNamespace())
	now := r.fill(t, configMaps, path, "a")
	var pairs []pair
	for include, want := range map[string]string{"Object": shared, "Metadata": shared, "None": invalid} {
		p := watchBoth(t, r.proxied, r.direct, http2, table, path, "labelSelector=tier=web&includeObject="+include, now)
		expectOrigin(t, p.got.what, p.got.Response, want)
		pairs = append(pairs, p)
	}
	last := r.direct.Patch(path+"/a", configMaps.object("a", "db")).ResourceVersion
	for _, p := range pairs {
		p.expectSame(t, last)
	}
}

func TestTheServersWarningsComeWithCachedAnswers(t *testing.T) {
	t.Parallel()
	r := start(t)
	crd := r.direct.PostCRD(bed.CRD{})
	patch := `[{"op":"add","path":"/spec/versions/0/deprecated","value":true}]`
	r.direct.With("Content-Type", "application/json-patch+json").Patch(crd.DefinitionPath(), patch)
	r.direct.WaitServed(crd)
	path := query(crd.Path(""), "resourceVersion=0")
	bed.WaitFor(t, "the server's warnings", 1, func() int { return len(r.direct.Do(http.MethodGet, path, nil).Header.Values("Warning")) })
	r.direct.WaitServed(crd)

	got := r.proxied.list(t, plainJSON, path)
	expectOrigin(t, path, got, shared)
	expectSameList(t, path, got, r.direct.list(t, plainJSON, path))
	expectSameHead(t, "a watch", r.proxied.Watch(path).Response, r.direct.Watch(path).Response)

	// A custom resource has no protobuf form.
	onlyProtobuf := format{"protobuf alone", protobufType}
	expectSameAnswer(t, onlyProtobuf.name, r.proxied.list(t, onlyProtobuf, path), r.direct.list(t, onlyProtobuf, path))
}
