package shim

import (
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

const (
	v2Path     = "/openapi/v2"
	v2Protobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	v3Widgets  = "/openapi/v3/apis/example.com/v1"
)

func withV3() *fake {
	return bareAPI().
		with("/openapi/v3", `{"paths":{"apis/apiextensions.k8s.io/v1":{"serverRelativeURL":"/real"},"version":{}}}`).
		with("/openapi/v3/apis/apiextensions.k8s.io/v1", `{"components":{"schemas":{"Published":{"type":"object"}}}}`)
}

func TestOpenAPIIsBuiltOnceForEachGenerationOfTheCRDs(t *testing.T) {
	s, cluster := newShim(nil, nil), bareAPI()
	for range 3 {
		get(t, s, cluster, v2Path).is(200, source.Shim).has("A widget.")
	}
	if n := cluster.count(crdsPath, upstream.JSON); n != 1 {
		t.Errorf("whole CRDs were listed %d times", n)
	}
	get(t, s, cluster.with(crdsPath, crds("2", "Changed.")), v2Path).has("Changed.")
}

func TestABuiltDocumentGoesOnlyToThoseWhoCanReadItsParts(t *testing.T) {
	s := newShim(withV3(), nil)
	get(t, s, withV3(), v2Path).has("A widget.").has("Published")
	get(t, s, withV3().failing(crdsPath, 403), v2Path).lacks("A widget.").has("Published").has("com.example.v1.Widget")
	get(t, s, withV3().failing("/openapi/v3/apis/apiextensions.k8s.io/v1", 403), v2Path).has("A widget.").lacks("Published")
}

func TestAFailedReadGivesNoShorterDocument(t *testing.T) {
	for _, path := range []string{crdsPath, "/apis/example.com/v1", "/openapi/v3", "/openapi/v3/apis/apiextensions.k8s.io/v1"} {
		get(t, newShim(nil, nil), withV3().failing(path, 500), v2Path).is(503, source.Shim).has(path)
	}
}

func TestV3IsFilledInOnlyWhereClientsHaveNoV2(t *testing.T) {
	s := newShim(nil, nil)
	get(t, s, withV3(), "/openapi/v3").is(200, source.Shim).has(`"/real"`).has(v3Widgets)
	get(t, s, withV3(), v3Widgets).is(200, source.Shim).has("A widget.").has("fieldValidation").has("ObjectMeta")
	get(t, s, withV3(), "/openapi/v3/apis/example.com/v2").is(404, source.Forward)
	get(t, s, withV3().failing(crdsPath, 500), "/openapi/v3").is(200, source.Forward)
	get(t, s, withV3().with(v2Path, "{}"), "/openapi/v3").is(200, source.Forward)
	get(t, newShim(nil, nil), bareAPI().with(v2Path, "{}"), "/openapi/v3").is(404, source.Forward)
}

func TestProtobufKeepsAnyTextOfACRD(t *testing.T) {
	cluster := bareAPI().with(crdsPath, crds("1", `a: \"b\" \u007f\u0085\u2028\uffff 😀 </>`))
	got := get(t, newShim(nil, nil), cluster, v2Path, "Accept", v2Protobuf).is(200, source.Shim)
	if err := proto.Unmarshal([]byte(got.body), &openapiv2.Document{}); err != nil {
		t.Fatal(err)
	}
	got.has("a: \"b\" \u007f\u0085\u2028\uffff 😀 </>")
}

func TestOneUnusualV3DocumentCostsTheOthersNothing(t *testing.T) {
	for _, unusual := range []string{
		`{"components":{"schemas":{"Odd":{"type":["string","null"]}}}}`,
		`{"paths":{"/odd":{"patch":{"parameters":[{"$ref":"#/components/parameters/p"}]}}}}`,
	} {
		cluster := withV3().with("/openapi/v3/apis/apiextensions.k8s.io/v1", unusual)
		get(t, newShim(nil, nil), cluster, v2Path, "Accept", v2Protobuf).is(200, source.Shim).has("A widget.")
	}
}
