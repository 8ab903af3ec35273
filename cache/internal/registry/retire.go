package registry

import "time"

// briefly is how long the registry keeps what costs little to get again: a description
// with no stream, or an unused stream with no objects.
const briefly = 30 * time.Second

// isExpired reports whether a stream has been idle for too long.
func (m *member) isExpired(idleTimeout time.Duration) bool {
	since := m.IdleSince()
	if since.IsZero() {
		return false
	}
	// A made-up namespace gets only the brief time.
	if m.View().HasFailed() || m.key.namespace != "" && m.Stats().Objects == 0 {
		idleTimeout = min(idleTimeout, briefly)
	}
	return time.Since(since) > idleTimeout
}

// canMergeInto reports whether a wider stream, which may be nil, can take over the watchers of this one.
func (m *member) canMergeInto(wide *member) bool {
	if wide == nil || wide == m {
		return false
	}
	own, target := m.View(), wide.View()
	if !target.Live() {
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
