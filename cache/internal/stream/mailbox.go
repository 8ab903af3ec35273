package stream

import (
	"context"
	"sync"
)

// mailbox is how other goroutines end the stream's present state: readers, the drift check and the budget.
type mailbox struct {
	mu    sync.Mutex
	state state
	// cancel ends the present state's work. It is nil between two states.
	cancel context.CancelFunc
	posted result
}

// post reports an outcome. The present state ends with it, unless isEndedBy says otherwise.
func (m *mailbox) post(r result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cancel != nil && !m.state.isEndedBy(r.outcome) {
		return
	}
	if r.outcome > m.posted.outcome {
		m.posted = r
	}
	if m.cancel != nil {
		m.cancel()
	}
}

// during runs a state's work, and returns its result or one that was posted meanwhile.
func (m *mailbox) during(ctx context.Context, s state, work func(context.Context) result) result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var own result
	if m.begin(s, cancel) {
		own = work(ctx)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	posted := m.posted
	m.cancel, m.posted = nil, result{}
	if posted.outcome > own.outcome {
		return posted
	}
	return own
}

// begin reports false if the state has been ended by what was posted since the last one.
func (m *mailbox) begin(s state, cancel context.CancelFunc) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state, m.cancel = s, cancel
	if !s.isEndedBy(m.posted.outcome) {
		m.posted = result{}
	}
	return m.posted.outcome == succeeded
}
