package openapi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// inventory names what a document is built from. It is read as the consumer on every request,
// so a built document goes only to those who could have read all of its parts.
type inventory struct {
	Prefix string
	// Published are the cluster's own v3 documents.
	Published []published
	// CRDs have only their metadata.
	CRDs []discovery.CRD
	// Unknown are the resources for which neither has a schema.
	Unknown []discovery.Resource
	// Only limits the document to one group version.
	Only schema.GroupVersion
}

type published struct {
	// Key is as in the index, such as apis/apps/v1.
	Key     string
	Version string
}

func takeInventory(ctx context.Context, r discovery.Reader, own []published, only schema.GroupVersion) (inventory, error) {
	inv := inventory{Prefix: r.Consumer.Prefix, Published: own, Only: only}
	versions, err := r.Walk(ctx)
	if err != nil {
		return inv, err
	}
	var resources []discovery.Resource
	for _, v := range versions {
		if v.Err != nil && !isAbsent(v.Err) {
			return inv, v.Err
		}
		resources = append(resources, v.Resources...)
	}
	if slices.ContainsFunc(resources, func(r discovery.Resource) bool { return r.GroupVersionResource == discovery.CRDResource }) {
		inv.CRDs, err = discovery.ListCRDs(ctx, r.Consumer, upstream.Metadata)
		if err != nil && kube.Code(err) != http.StatusForbidden {
			return inv, err
		}
	}
	inv.CRDs = slices.DeleteFunc(inv.CRDs, func(crd discovery.CRD) bool { return !only.Empty() && crd.GroupResource().Group != only.Group })
	defined := map[schema.GroupResource]bool{}
	for _, crd := range inv.CRDs {
		defined[crd.GroupResource()] = true
	}
	inv.Unknown = slices.DeleteFunc(resources, func(r discovery.Resource) bool {
		return defined[r.GroupResource()] || !inv.lacks(r.GroupVersion())
	})
	slices.SortFunc(inv.Unknown, func(a, b discovery.Resource) int { return strings.Compare(a.String(), b.String()) })
	return inv, nil
}

// isAbsent is true for a part that the API server would leave out too, such as an aggregated API that is down.
func isAbsent(err error) bool {
	return upstream.Missing(err) || kube.Code(err) == http.StatusServiceUnavailable || errors.Is(err, context.DeadlineExceeded)
}

// readPublished returns the v3 documents that the cluster gives this consumer.
func readPublished(ctx context.Context, c upstream.Client) ([]published, error) {
	idx, err := upstream.Get[index](ctx, c, v3Root, upstream.JSON)
	if upstream.Missing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(idx.Paths)), func(key string) bool {
		gv, _ := discovery.ParsePath("/" + key)
		return gv.Version == ""
	})
	all, err := upstream.Map(ctx, keys, func(ctx context.Context, key string) (published, error) {
		etag, err := c.Probe(ctx, v3Root+"/"+key, upstream.JSON)
		if isAbsent(err) {
			return published{}, nil
		}
		if etag == "" {
			etag = time.Now().Truncate(time.Minute).String() // nothing tells of a change, so assume one
		}
		return published{key, etag}, err
	})
	return slices.DeleteFunc(all, func(p published) bool { return p.Key == "" }), err
}

// lacks reports whether the document has to describe a group version itself.
func (inv inventory) lacks(gv schema.GroupVersion) bool {
	key := indexKey(gv)
	return (inv.Only.Empty() || gv == inv.Only) && !slices.ContainsFunc(inv.Published, func(p published) bool { return p.Key == key })
}

// fingerprint changes with a CRD's spec, and not with its status.
func (inv inventory) fingerprint() [sha256.Size]byte {
	encoded, _ := json.Marshal(inv) // strings, numbers and decoded JSON always encode
	return sha256.Sum256(encoded)
}

func (inv inventory) build(ctx context.Context, c upstream.Client) (*document, error) {
	d := newDocument()
	for _, r := range inv.Unknown {
		d.add(r, nil)
	}
	if len(inv.CRDs) > 0 {
		crds, err := discovery.ListCRDs(ctx, c, upstream.JSON)
		if err != nil {
			return nil, err
		}
		// Of two CRDs that claim one kind, the established one goes last and wins.
		for _, established := range []bool{false, true} {
			for _, crd := range crds {
				if crd.Established() == established {
					inv.addCRD(d, crd)
				}
			}
		}
	}
	parts, err := upstream.Map(ctx, inv.Published, func(ctx context.Context, p published) (document, error) {
		part, err := upstream.Get[document](ctx, c, v3Root+"/"+p.Key, upstream.JSON)
		if _, odd := errors.AsType[*json.UnmarshalTypeError](err); odd {
			return document{}, nil // one API's unusual schema must not cost the others theirs
		}
		return part, err
	})
	for _, part := range parts {
		d.merge(&part)
	}
	return d, err
}

func (inv inventory) addCRD(d *document, crd discovery.CRD) {
	for _, v := range crd.Spec.Versions {
		r := discovery.Resource{GroupVersionResource: crd.GroupResource().WithVersion(v.Name), Kind: crd.Spec.Names.Kind, Namespaced: crd.Spec.Scope == "Namespaced"}
		if v.Served && inv.lacks(r.GroupVersion()) {
			d.add(r, v.Schema.OpenAPIV3Schema)
		}
	}
}
