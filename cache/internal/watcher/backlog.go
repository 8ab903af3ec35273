package watcher

import (
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// backlogDelay is how long a consumer may take over one batch before its backlog is counted.
const backlogDelay = time.Second

// backlog counts what upstream goes on sending into the transport's buffer while a consumer doesn't read.
type backlog struct {
	loan  *budget.Loan
	timer *time.Timer
	// waiting is set from wait until resume.
	waiting bool
}

// wait says that the consumer has been given events.
func (b *backlog) wait() {
	b.waiting = true
	if b.timer == nil {
		b.timer = time.AfterFunc(backlogDelay, func() { b.loan.Resize(kube.StreamWindow) })
	} else {
		b.timer.Reset(backlogDelay)
	}
}

// resume says that it has come for more.
func (b *backlog) resume() {
	if b != nil && b.waiting {
		b.waiting = false
		if !b.timer.Stop() {
			b.loan.Resize(0)
		}
	}
}

func (b *backlog) close() {
	if b != nil {
		b.resume()
		b.loan.Close()
	}
}
