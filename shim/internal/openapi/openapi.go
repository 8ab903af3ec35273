// Package openapi builds OpenAPI documents from what one consumer can read:
// the cluster's own v3 documents, its CRDs and its discovery, in that order of preference.
package openapi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

const (
	v3Root = "/openapi/v3"
	// maxDocuments is small because a document can take several MiB.
	maxDocuments = 16
)

// ErrNoVersion means that the cluster has no such group version.
var ErrNoVersion = errors.New("no such group version")

// Builder builds the documents of one cluster, and keeps the latest.
type Builder struct {
	built *lru.Cache[cacheKey, *reply.Document]
	// turn lets one build run at a time, so that consumers who ask together share it.
	turn chan struct{}
}

type cacheKey struct {
	inventory [sha256.Size]byte
	protobuf  bool
}

// NewBuilder returns a builder with an empty cache.
func NewBuilder() *Builder {
	built, _ := lru.New[cacheKey, *reply.Document](maxDocuments) // fails only without a size
	return &Builder{built: built, turn: make(chan struct{}, 1)}
}

// V2 returns /openapi/v2.
func (b *Builder) V2(ctx context.Context, r discovery.Reader, protobuf bool) (*reply.Document, error) {
	own, err := readPublished(ctx, r.Consumer)
	if err != nil {
		return nil, err
	}
	inv, err := takeInventory(ctx, r, own, schema.GroupVersion{})
	if err != nil {
		return nil, err
	}
	return b.cached(ctx, cacheKey{inv.fingerprint(), protobuf}, func() (*reply.Document, error) {
		d, err := inv.build(ctx, r.Consumer)
		if err != nil {
			return nil, err
		}
		return d.toV2(protobuf)
	})
}

// V3 returns the v3 document of one group version.
func (b *Builder) V3(ctx context.Context, r discovery.Reader, gv schema.GroupVersion) (*reply.Document, error) {
	inv, err := takeInventory(ctx, r, nil, gv)
	if err != nil {
		return nil, err
	}
	if len(inv.CRDs)+len(inv.Unknown) == 0 {
		return nil, ErrNoVersion
	}
	return b.cached(ctx, cacheKey{inventory: inv.fingerprint()}, func() (*reply.Document, error) {
		d, err := inv.build(ctx, r.Consumer)
		if err != nil {
			return nil, err
		}
		if len(d.Paths) == 0 {
			return nil, ErrNoVersion
		}
		return reply.JSON(d)
	})
}

func (b *Builder) cached(ctx context.Context, key cacheKey, build func() (*reply.Document, error)) (*reply.Document, error) {
	if doc, ok := b.built.Get(key); ok {
		return doc, nil
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if doc, ok := b.built.Get(key); ok {
		return doc, nil
	}
	doc, err := build()
	if err == nil {
		b.built.Add(key, doc)
	}
	return doc, err
}

// index is /openapi/v3.
type index struct {
	Paths map[string]json.RawMessage `json:"paths"`
}

func indexKey(gv schema.GroupVersion) string { return strings.TrimPrefix(discovery.Path(gv), "/") }

// NeedsV3 reports whether the cluster leaves v3 to the shim, given its index, which may be nil.
// An index with the core group is a full API server's. With a v2, clients do better to fall back on that.
func NeedsV3(ctx context.Context, c upstream.Client, served []byte) (bool, error) {
	var idx index
	if served != nil && (json.Unmarshal(served, &idx) != nil || idx.Paths["api/v1"] != nil) {
		return false, nil
	}
	hasV2, err := c.Serves(ctx, "/openapi/v2")
	return err == nil && !hasV2, err
}

// Index adds the advertised group versions to the cluster's index, which may be nil. It returns nil if none is lacking.
func Index(ctx context.Context, r discovery.Reader, served []byte) (*reply.Document, error) {
	versions, err := r.Walk(ctx)
	if err != nil {
		return nil, err
	}
	var idx index
	if json.Unmarshal(served, &idx) != nil || idx.Paths == nil {
		idx.Paths = map[string]json.RawMessage{}
	}
	known := len(idx.Paths)
	for _, v := range versions {
		if key := indexKey(v.GroupVersion); idx.Paths[key] == nil {
			// Clients put their own path prefix before a URL that begins with /openapi/v3.
			idx.Paths[key], _ = json.Marshal(map[string]string{"serverRelativeURL": v3Root + "/" + key})
		}
	}
	if len(idx.Paths) == known {
		return nil, nil
	}
	return reply.JSON(idx)
}
