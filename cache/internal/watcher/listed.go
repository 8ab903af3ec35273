package watcher

import (
	"context"
	"errors"
	"io"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// readAhead is how much of a list a dedicated watch holds at once. Most lists end within it.
const readAhead = 256 << 10

// listedState is a dedicated watch's initial state, which is passed on as its list arrives.
type listedState struct {
	*kube.Listing
	// ahead has been read and not yet given.
	ahead []*wire.Object
	over  bool
}

// openState returns once the list's type is known, and its version too unless that comes after many objects.
func openState(ctx context.Context, client *kube.CollectionClient) (*listedState, error) {
	listing, err := client.Open(ctx, nil)
	if err != nil {
		return nil, err
	}
	s := &listedState{Listing: listing}
	if err := s.read(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *listedState) read() error {
	for size := 0; !s.over && (size < readAhead || s.Type.Kind == ""); {
		o, err := s.Next()
		switch {
		case err == nil:
			s.ahead, size = append(s.ahead, o), size+o.Len()
		case errors.Is(err, io.EOF):
			s.over = true
		case !s.Resume(err):
			return err
		}
	}
	return nil
}

// next returns some objects, with io.EOF if they are the last.
func (s *listedState) next() ([]*wire.Object, error) {
	if len(s.ahead) == 0 {
		if err := s.read(); err != nil {
			return nil, err
		}
	}
	objects := s.ahead
	s.ahead = nil
	if s.over {
		return objects, io.EOF
	}
	return objects, nil
}

// versionComesLast reports whether this is a long list of custom resources.
func (s *listedState) versionComesLast() bool { return !s.over && s.ResourceVersion == "" }

func (s *listedState) close() {
	if s != nil {
		s.Close()
	}
}
