package stream

import (
	"fmt"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// Cluster is what all the streams of one cluster have in common.
type Cluster struct {
	Name string
	// Identity is the proxy's credential in words.
	Identity func() string
	Tuning   settings.Streams
	Budget   *budget.Account
	Slots    *ListSlots
	// Moved is when requests last moved to another of the cluster's servers. It may be nil.
	Moved func() time.Time
	// Received counts the events that come from upstream.
	Received *atomic.Uint64
	Log      zerolog.Logger
	Metrics  *metrics.Metrics
	// OnPanic is called on a goroutine that has panicked.
	OnPanic func(cause any)

	// noStreamingLists is set once the server has refused one as invalid.
	noStreamingLists atomic.Bool
}

// Config describes one stream.
type Config struct {
	*Cluster
	// Client reads the stream's collection in Format, on the proxy's credential or its Owner's.
	Client *kube.CollectionClient
	Format wire.Format
	// Resource is what discovery said of the collection, at the time Described.
	Resource  kube.Resource
	Described time.Time
	// Owner is nil for a stream that is shared.
	Owner *Owner
}

// Owner is the one consumer that a stream serves. The stream begins with the requests that it would have sent itself.
type Owner struct {
	// First is the read that started the stream.
	First *query.Options
	// IsOneOff is set if that may well be the only one. The stream then doesn't watch until it is wanted again.
	IsOneOff bool
}

// listQuery is that of the owner's own list.
func (o *Owner) listQuery() url.Values {
	values := url.Values{"limit": nil}
	if o.First.Limit > 0 {
		values.Set("limit", strconv.FormatInt(o.First.Limit, 10))
	}
	if o.First.ResourceVersion == "0" {
		values.Set("resourceVersion", "0")
	}
	return values
}

// loadName is what the budget remembers the stream's size by, beyond the stream's own life.
func (c *Config) loadName() string {
	return fmt.Sprint(c.Client.Path(), c.Format, c.Client.Query, c.Client.Selector.Values())
}

// hasWholeObjects reports whether the stream's objects have more than their metadata.
func (c *Config) hasWholeObjects() bool {
	return c.Format.Shape == wire.Full || c.Client.Query.Has("includeObject")
}

func (c *Config) storeOptions(tasks *task.Group) store.Options {
	client := c.Client
	hasNodes := wire.IsSelectable(client.GroupVersion().String(), c.Resource.Kind, query.NodeField)
	return store.Options{
		HistoryAge: c.Tuning.HistoryAge, HistoryBytes: c.Tuning.HistoryBytes, VersionsRepeat: client.Traits().VersionsRepeat,
		ClusterScoped: !c.Resource.Namespaced && !client.IsWildcard(client.Collection),
		IndexByNode:   hasNodes && c.hasWholeObjects() && client.Selector.Empty(),
		Charge:        c.Budget.Charge, Go: tasks.Go,
	}
}

func (c *Config) explain(verb string, err error) *diagnosis.Fault {
	attempt := diagnosis.Attempt{
		Cluster: c.Name, Identity: c.Identity(), Verb: verb,
		Resource: c.Client.GroupResource(), Namespace: c.Client.Namespace,
	}
	if c.Owner != nil {
		attempt.Identity = "its consumer"
	}
	return diagnosis.Of(attempt, err)
}
