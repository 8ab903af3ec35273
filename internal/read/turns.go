package read

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/status"
)

// InTurn returns a Reader whose pages come once it is the caller's turn to be sent them.
func InTurn(next Reader) Reader { return inTurn{next} }

type inTurn struct{ Reader }

func (t inTurn) List(ctx context.Context, r Request) (*Page, error) {
	holding, letGo := context.WithCancel(ctx)
	context.AfterFunc(ctx, letGo)
	page, err := t.Reader.List(holding, r)
	if err != nil || r.Name != "" {
		return page, err
	}
	// Only the page tells its size. A request that has to wait lets go of it, so that a queue holds no snapshots.
	version := page.ResourceVersion
	release, err := r.Caller.AwaitTurn(ctx, status.WorkList, page.Size(), func() {
		page = nil
		letGo()
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	if page != nil {
		return page, nil
	}
	if r.ResourceVersion == "" && r.Continue == "" {
		// That version has been shown to be recent enough, so the cluster need not be asked again.
		r.ResourceVersion, r.Match = version, metav1.ResourceVersionMatchNotOlderThan
	}
	if page, err = t.Reader.List(ctx, r); err != nil {
		release() // a forwarded list needs no turn
	}
	return page, err
}
