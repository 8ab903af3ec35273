package shim

import (
	"testing"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/settings"
)

const reviewsPath = "/apis/authorization.k8s.io/v1"

func TestARefusalStandsWhereEitherGroupOfACompleteClusterIsServed(t *testing.T) {
	for _, name := range completeGroups {
		for _, path := range fillable {
			cluster := bareAPI().with("/apis/"+name+"/v1", "{}").failing(path, 403)
			get(t, newShim(nil, nil), cluster, path).is(403, source.Forward)
			get(t, newShim(cluster, nil), cluster, path).is(403, source.Forward)
		}
	}
}

func TestARefusalStandsUntilTheServerIsShownToBePartial(t *testing.T) {
	refused := func() *fake { return bareAPI().failing("/version", 403).failing(reviewsPath, 403) }
	blind := refused().failing("/apis", 403)
	get(t, newShim(nil, nil), blind, "/version").is(403, source.Forward)
	for _, code := range []int{401, 403, 500, unreachable} {
		get(t, newShim(bareAPI().failing("", code), nil), blind, "/version").is(403, source.Forward)
	}
	get(t, newShim(bareAPI(), nil), blind, "/version").is(200, source.Shim)

	root := func(name string) string { return `{"groups":[` + group(name) + `]}` }
	get(t, newShim(nil, nil), refused().with("/apis", root("example.com")), "/version").is(200, source.Shim)
	get(t, newShim(nil, nil), refused().with("/apis", root("apiregistration.k8s.io")), "/version").is(403, source.Forward)
	get(t, newShim(nil, nil), refused().failing(reviewsPath, 500), "/version").is(503, source.Shim)
}

func TestAPartialServersRefusalStandsIfAnotherGetsTheEndpoint(t *testing.T) {
	refused := bareAPI().failing("/readyz", 403)
	get(t, newShim(bareAPI().with("/readyz", "ok"), nil), refused, "/readyz").is(403, source.Forward)
	get(t, newShim(bareAPI().failing("/readyz", 500), nil), refused, "/readyz").is(403, source.Forward)
	get(t, newShim(bareAPI().failing("", 401), nil), refused, "/readyz").is(200, source.Shim)

	s := newShim(nil, nil)
	get(t, s, bareAPI().with("/readyz", "ok"), "/readyz").is(200, source.Forward)
	get(t, s, refused, "/readyz").is(403, source.Forward)
}

func TestANotFoundBelowARefusedEndpointStands(t *testing.T) {
	cluster := bareAPI().with(reviewsPath, "{}").failing("/readyz", 403).failing(openAPIV3, 403)
	for _, path := range []string{"/readyz/unknown", openAPIV3 + "/apis/example.com/v1"} {
		get(t, newShim(nil, nil), cluster, path).is(404, source.Forward)
	}
}

func TestASetVersionIsServedInPlaceOfARefusal(t *testing.T) {
	s := newShim(nil, func(c *settings.Cluster) { c.Shim.ServerVersion = "1.30.2" })
	get(t, s, bareAPI().with(reviewsPath, "{}").failing("/version", 403), "/version").is(200, source.Shim).has("v1.30.2")
}
