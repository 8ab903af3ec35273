package stream

import (
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// maxLag is how long a server that has just taken over may be behind. A healthy one catches up in a second or two,
// and a true restore is noticed this much later.
const maxLag = 15 * time.Second

// CheckLag is asked before a version that is behind a known one is taken for a restore of etcd. It returns a
// transient error if requests have just moved to another server, which may only need time to catch up.
func (c *Cluster) CheckLag(current, known uint64) error {
	if current >= known || c.Moved == nil || time.Since(c.Moved()) >= maxLag {
		return nil
	}
	return &diagnosis.Problem{
		Kind:  diagnosis.Unavailable,
		Cause: fmt.Sprintf("the endpoint that has just taken over is at version %d, and has yet to reach %d", current, known),
		Cure:  "Wait a moment.",
	}
}
