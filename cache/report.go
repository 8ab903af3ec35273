package cache

import (
	"cmp"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// Report describes the streams, and counts the events that have come from upstream.
func (c *Cache) Report() (streams []status.Stream, received uint64) {
	streams = []status.Stream{}
	for _, s := range c.streams() {
		if report, shown := s.report(); shown {
			streams = append(streams, report)
		}
	}
	slices.SortFunc(streams, func(a, b status.Stream) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.APIVersion, b.APIVersion),
			cmp.Compare(a.Prefix, b.Prefix), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Format, b.Format))
	})
	return streams, c.received.Load()
}

func (s *stream) report() (report status.Stream, shown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.contact
	report = status.Stream{
		Resource: s.client.GroupResource().String(), APIVersion: s.client.GroupVersion().String(),
		Prefix: s.client.Prefix, Namespace: s.key.namespace, Format: s.key.format.String(),
		LastContact: c.last, Reconnects: s.counts.reconnects, Lists: s.counts.lists, Events: s.counts.events,
	}
	if s.store != nil {
		stats := s.store.Stats()
		report.ResourceVersion, report.Consumers = wire.FormatVersion(stats.Head), stats.Cursors
		report.Objects, report.Bytes, report.HistoryBytes = stats.Objects, stats.Bytes, stats.HistoryBytes
	}
	switch {
	case c.refusal != nil:
		report.State = status.StreamRefused
	case s.store == nil:
		report.State = status.StreamLoading
	case s.isStaleLocked(time.Now()):
		report.State = status.StreamStale
	case c.failure != nil:
		report.State = status.StreamReconnecting
	default:
		report.State = status.StreamLive
	}
	if c.failure != nil || !c.lost.IsZero() {
		report.LastError = c.fault
	}
	// A stream that can't be shared for its format, size or versions is no fault, and is listed among the unshared.
	return report, c.refusal == nil || s.faults.Current() != nil
}
