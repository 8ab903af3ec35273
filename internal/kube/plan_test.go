package kube

import (
	"io"
	"testing"
	"time"
)

func TestMovesBetweenEndpointsAreNotTakenForAGatewayThatCutsQuietWatches(t *testing.T) {
	for cause, wantShort := range map[error]bool{io.ErrUnexpectedEOF: true, ErrMoved: false} {
		var p history
		var client CollectionClient
		client.SilenceTimeout = time.Minute
		p.noteBreak(cause, 10*time.Second)
		p.noteBreak(cause, 10*time.Second)
		if next := p.plan(&client, false); next.isShort() != wantShort {
			t.Errorf("after %q twice, the next watch lasts %s", cause, next.timeout)
		}
	}
}
