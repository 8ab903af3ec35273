package shim

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

const coreV1 = "/api/v1"

// fillGroups gives the legacy form, which every client that asks for the aggregated one accepts too.
func (x *exchange) fillGroups() (*reply.Document, error) {
	groups, err := x.Groups(x.ctx())
	if err != nil {
		return nil, err
	}
	return reply.JSON(
		metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: groups},
	)
}

// fillCoreVersions lists v1 only if it is there: client-go reports a version without resources as broken.
func (x *exchange) fillCoreVersions() (*reply.Document, error) {
	versions, err := x.CoreVersions(x.ctx())
	if err != nil {
		return nil, err
	}
	if len(versions) > 0 {
		x.shim.served.note(x.at(coreV1))
	} else if absent, err := x.isCoreAbsent(); !absent {
		return nil, err
	}
	return reply.JSON(metav1.APIVersions{
		TypeMeta:                   metav1.TypeMeta{Kind: "APIVersions"},
		Versions:                   versions,
		ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{},
	})
}

func (x *exchange) fillCoreResources() (*reply.Document, error) {
	if advertised, err := x.Consumer.Serves(x.ctx(), "/api"); advertised || err != nil {
		return nil, err
	}
	if absent, err := x.isCoreAbsent(); !absent {
		return nil, err
	}
	return reply.JSON(metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{Kind: "APIResourceList"},
		GroupVersion: "v1",
		APIResources: []metav1.APIResource{},
	})
}

// isCoreAbsent tells a core group that is absent from one that is late, or refused to this consumer.
func (x *exchange) isCoreAbsent() (bool, error) {
	_, err := x.Consumer.Probe(x.ctx(), coreV1, upstream.JSON)
	if !upstream.Missing(err) {
		return false, err
	}
	refused := kube.Code(err) == http.StatusForbidden
	if !refused {
		if err := x.shim.served.notFound(x.at(coreV1)); err != nil {
			return false, err
		}
	}
	if x.Own.Transport == nil {
		return true, nil
	}
	served, err := x.Own.Serves(x.ctx(), coreV1)
	if err != nil && refused {
		// Not wrapped: the consumer must not take a 401 for its own.
		return false, fmt.Errorf("with the proxy's own credential: %s", err.Error())
	}
	return !served, nil
}

func (x *exchange) filter(doc *reply.Document) (*reply.Document, error) {
	settings := x.shim.opts.Settings
	filter := discovery.Filter{Consumer: x.Consumer, Hide: settings.Shim.Hide, Poll: settings.Poll}
	if x.shim.unlistable != nil {
		var err error
		if filter.Unlistable, err = x.shim.unlistable.Hidden(x.ctx(), x.Consumer, x.describes); err != nil {
			return nil, err
		}
	}
	body, err := filter.Apply(x.ctx(), x.gv, doc.Body)
	if body == nil {
		return nil, err
	}
	return reply.New(doc.ContentType, body), nil
}

// describes reports whether the requested document covers a group version.
func (x *exchange) describes(gv schema.GroupVersion) bool {
	return (x.name == "/api") == (gv.Group == "") &&
		(x.gv.Group == "" || x.gv.Group == gv.Group) &&
		(x.gv.Version == "" || x.gv.Version == gv.Version)
}
