package main

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

const streamingList = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=20"

var errNoState = errors.New("its initial events are not over")

// streamer never lists and never resumes: each of its watches begins with the whole state.
type streamer struct {
	t    bed.T
	path string

	mu sync.Mutex
	// initial gathers the objects until the closing bookmark, which makes them the state.
	initial bed.List
	state   *bed.State
	expired int
}

func startStreamer(t bed.T, client *bed.Client, path string) *streamer {
	s := &streamer{t: t, path: path}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for bed.Sleep(t.Context(), 500*time.Millisecond) {
			if w, err := client.TryWatch(bed.Query(path, streamingList)); err == nil {
				s.follow(w)
			}
		}
	})
	return s
}

func (s *streamer) follow(w *bed.Watch) {
	defer w.Close()
	for event, err := w.Poll(bed.Patience); err == nil; event, err = w.Poll(bed.Patience) {
		s.apply(event)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.initial, s.state = bed.List{}, nil
}

func (s *streamer) apply(event bed.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case event.Code() == http.StatusGone:
		s.expired++
	case event.Type == bed.Error:
	case s.state != nil:
		if err := s.state.Apply(event); err != nil {
			s.t.Errorf("streaming list of %s: %v", s.path, err)
		}
	case event.EndsInitialEvents():
		s.initial.Metadata.ResourceVersion = event.Object.ResourceVersion
		s.state = bed.NewState(s.initial)
	case event.Type == bed.Added:
		s.initial.Items = append(s.initial.Items, event.Object)
	default:
		s.t.Errorf("streaming list of %s: %v came among the initial events", s.path, event)
	}
}

func (s *streamer) Diff(list bed.List) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == nil {
		return errNoState
	}
	return s.state.Diff(list)
}

func (s *streamer) Stats() bed.ConsumerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bed.ConsumerStats{Expired: s.expired}
}
