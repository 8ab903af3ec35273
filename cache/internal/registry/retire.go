package registry

import "time"

const (
	// briefly is how long the registry keeps what costs little to get again: a description
	// with no stream, or an unused stream with no objects.
	briefly = 30 * time.Second
	// trialPeriod is how long it keeps a stream that has served one list and nothing else.
	trialPeriod = time.Minute
	// unversionedMemory is how long the lists of a resource are forwarded once one has had no versions.
	unversionedMemory = time.Hour
)

// isExpired reports whether a stream has been idle for too long.
func (m *member) isExpired(idleTimeout time.Duration) bool {
	since := m.IdleSince()
	if since.IsZero() {
		return false
	}
	if !m.IsReused() {
		idleTimeout = min(idleTimeout, trialPeriod)
	}
	// A made-up namespace or selector gets only the brief time.
	narrow := m.key.namespace != "" || m.key.selector != selector{}
	if m.View().HasFailed() || narrow && m.Stats().Objects == 0 {
		idleTimeout = min(idleTimeout, briefly)
	}
	return time.Since(since) > idleTimeout
}

// canMergeInto reports whether a wider stream can take over the watchers of this one.
func (m *member) canMergeInto(wide *member) bool {
	own, target := m.View(), wide.View()
	if wide == m || !target.Live() || !wide.IsReused() && wide.IsOwned() {
		return false
	}
	if own.Err() != nil || !m.IdleSince().IsZero() || target.Store.Covers(own.Store.Head()) {
		return true
	}
	// A quiet stream is still at a version from before the wide one began.
	if !m.drewBookmark {
		m.drewBookmark = true
		m.DrawBookmark()
	}
	return false
}
