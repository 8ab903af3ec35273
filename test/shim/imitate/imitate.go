// Package imitate makes a real kube-apiserver look like a bare API or like kcp, by way of a relay.
package imitate

import (
	"net/http"
	"strings"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// Forbidden is the resource that Bare advertises and won't list.
const Forbidden = "podtemplates"

// Bare starts a relay that has no /version and no OpenAPI, and forbids one kind to everybody.
func Bare(t bed.T, cluster bed.Endpoint) *relay.HTTP {
	t.Helper()
	link := relay.StartHTTP(t, cluster, relay.HTTPOptions{})
	link.Use(Without("/version", "/openapi"), relay.Answer(relay.Resource(Forbidden), http.StatusForbidden))
	return link
}

// Without answers 404 for these paths and all below them. Like a gateway, it does so before any authentication.
func Without(paths ...string) relay.Middleware {
	return relay.Handle(func(r relay.Request) bool {
		for _, path := range paths {
			if strings.HasPrefix(r.Path+"/", path+"/") {
				return true
			}
		}
		return false
	}, http.NotFoundHandler())
}

// Gadget is a custom resource whose schema has each construct that OpenAPI v2 has trouble with.
func Gadget() bed.CRD {
	text := bed.Map{"type": "string"}
	object := func(properties bed.Map) bed.Map { return bed.Map{"type": "object", "properties": properties} }
	keepsUnknown := bed.Map{"x-kubernetes-preserve-unknown-fields": true}
	return bed.CRD{Schema: object(bed.Map{"spec": object(bed.Map{
		"value":    text.With(bed.Map{"description": "What the gadget holds.", "maxLength": 40}),
		"mode":     text.With(bed.Map{"enum": []string{"on", "off"}, "default": "on"}),
		"size":     bed.Map{"x-kubernetes-int-or-string": true, "anyOf": []bed.Map{{"type": "integer"}, text}},
		"labels":   bed.Map{"type": "object", "additionalProperties": text},
		"free":     object(bed.Map{"known": text}).With(keepsUnknown),
		"template": object(bed.Map{"data": text}).With(bed.Map{"x-kubernetes-embedded-resource": true}),
		"optional": object(bed.Map{"tags": bed.Map{"type": "array", "items": text, "nullable": true}, "id": text}).With(bed.Map{"required": []string{"tags", "id"}}),
		"ports": bed.Map{
			"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": []string{"name"},
			"items": object(bed.Map{"name": text, "port": bed.Map{"type": "integer", "minimum": 1}}).With(bed.Map{"required": []string{"name"}}),
		},
	})})}
}
