package kube

import (
	"context"
	"errors"
	"io"
	"net/url"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// runBytes is how much of a list is held at once when it is passed on as it arrives. Most lists end within it.
const runBytes = 256 << 10

// Runs is a Listing that gives its objects some at a time.
type Runs struct {
	*Listing
	// ahead has been read and not yet given.
	ahead []*wire.Object
	over  bool
}

// OpenRuns is Open, but returns only once the list's type is known, and its version too unless that comes last.
func (c *CollectionClient) OpenRuns(ctx context.Context, at url.Values) (*Runs, error) {
	listing, err := c.Open(ctx, at)
	if err != nil {
		return nil, err
	}
	r := &Runs{Listing: listing}
	if err := r.read(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Runs) read() error {
	for size := 0; !r.over && (size < runBytes || r.Type.Kind == ""); {
		o, err := r.Listing.Next()
		switch {
		case err == nil:
			r.ahead, size = append(r.ahead, o), size+o.Len()
		case errors.Is(err, io.EOF):
			r.over = true
		case !r.Resume(err):
			return err
		}
	}
	return nil
}

// Next returns some objects, with io.EOF if they are the last.
func (r *Runs) Next() ([]*wire.Object, error) {
	if len(r.ahead) == 0 {
		if err := r.read(); err != nil {
			return nil, err
		}
	}
	objects := r.ahead
	r.ahead = nil
	if r.over {
		return objects, io.EOF
	}
	return objects, nil
}

// VersionComesLast reports whether this is a long list of custom resources.
func (r *Runs) VersionComesLast() bool { return !r.over && r.ResourceVersion == "" }

// Close may be called on nil.
func (r *Runs) Close() {
	if r != nil {
		r.Listing.Close()
	}
}
