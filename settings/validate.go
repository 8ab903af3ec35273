package settings

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxAuthorizationTTL is as long as client-go's direct watch can outlive its right.
const maxAuthorizationTTL = 10 * time.Minute

// Validate returns an error that names every field whose value can't be used. Call it on the result of OrDefault.
func (p Proxy) Validate() error {
	var v violations
	positive(&v, "MaxWatches", p.MaxWatches)
	positive(&v, "MaxWatchesPerIdentity", p.MaxWatchesPerIdentity)
	positive(&v, "MaxStreams", p.MaxStreams)
	positive(&v, "MaxSelectorBytes", p.MaxSelectorBytes)
	positive(&v, "MaxCacheBytes", p.MaxCacheBytes)
	positive(&v, "StalledConsumerTimeout", p.StalledConsumerTimeout)
	positive(&v, "WebSocketPingInterval", p.WebSocketPingInterval)
	return v.asError("Proxy")
}

// Validate returns an error that names every field whose value can't be used. Call it on the result of OrDefault.
func (c Cluster) Validate() error {
	var v violations
	oneOf(&v, "Mode", c.Mode, ModeCache, ModeForward)
	for _, premise := range c.Assume {
		oneOf(&v, "Assume", premise, Assumable()...)
	}
	v.globs("NoCache", c.NoCache)
	v.globs("Poll", c.Poll)
	v.globs("SessionReads", c.SessionReads)
	positive(&v, "PollInterval", c.PollInterval)
	positive(&v, "AuthorizationTTL", c.AuthorizationTTL)
	v.require(c.AuthorizationTTL <= maxAuthorizationTTL, "AuthorizationTTL", c.AuthorizationTTL, "at most 10m")
	positive(&v, "ReadTTL", c.ReadTTL)
	positive(&v, "RBACDecisionTTL", c.RBACDecisionTTL)
	oneOf(&v, "WriteLoop", c.WriteLoop, WriteLoopReport, WriteLoopBrake, WriteLoopOff)
	notNegative(&v, "WriteLoopResourceLimit", c.WriteLoopResourceLimit)
	notNegative(&v, "WriteLoopObjectLimit", c.WriteLoopObjectLimit)

	s := c.Streams
	notNegative(&v, "Streams.MaxStaleness", s.MaxStaleness)
	positive(&v, "Streams.SilenceTimeout", s.SilenceTimeout)
	positive(&v, "Streams.IdleTimeout", s.IdleTimeout)
	positive(&v, "Streams.NotFoundTimeout", s.NotFoundTimeout)
	notNegative(&v, "Streams.DriftCheckInterval", s.DriftCheckInterval)
	positive(&v, "Streams.MaxBackoff", s.MaxBackoff)
	positive(&v, "Streams.HistoryAge", s.HistoryAge)
	positive(&v, "Streams.HistoryBytes", s.HistoryBytes)
	positive(&v, "Streams.MaxConcurrentLists", s.MaxConcurrentLists)
	notNegative(&v, "Streams.MergeNamespaces", s.MergeNamespaces)
	notNegative(&v, "Streams.MergeSelectors", s.MergeSelectors)
	notNegative(&v, "Streams.BookmarkWaitBytes", s.BookmarkWaitBytes)

	for _, endpoint := range c.Shim.Disabled {
		oneOf(&v, "Shim.Disabled", endpoint, ShimEndpoints()...)
	}
	for _, pair := range c.Shim.APIGroups {
		group, version, _ := strings.Cut(pair, "/")
		valid := group != "" && version != "" && !strings.Contains(version, "/")
		v.require(valid, "Shim.APIGroups", pair, "GROUP/VERSION")
	}
	v.globs("Shim.Hide", c.Shim.Hide)
	if c.Shim.HideUnlistable {
		positive(&v, "Shim.UnlistableAfter", c.Shim.UnlistableAfter)
	}
	return v.asError("Cluster")
}

// violations has a sentence for each field that is invalid.
type violations []string

func (v *violations) require(valid bool, field string, value any, want string) {
	if !valid {
		*v = append(*v, fmt.Sprintf("%s is %q, and must be %s", field, fmt.Sprint(value), want))
	}
}

func (v *violations) globs(field string, globs Resources) {
	if err := globs.Validate(); err != nil {
		*v = append(*v, field+": "+err.Error())
	}
}

func (v *violations) asError(typeName string) error {
	if len(*v) == 0 {
		return nil
	}
	return fmt.Errorf("invalid settings.%s (start from settings.Default%[1]s): %s", typeName, strings.Join(*v, "; "))
}

func positive[T ~int | ~int64](v *violations, field string, value T) {
	v.require(value > 0, field, value, "more than 0")
}

func notNegative[T ~int | ~int64](v *violations, field string, value T) {
	v.require(value >= 0, field, value, "0 or more")
}

func oneOf[T ~string](v *violations, field string, value T, allowed ...T) {
	v.require(slices.Contains(allowed, value), field, value, fmt.Sprintf("one of %q", allowed))
}
