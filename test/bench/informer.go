package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchproxy/watchproxy/test/bed"
)

// The ways in which an informer asks for its first state.
const (
	anyVersion    = "limit=500&resourceVersion=0"
	mostRecent    = "limit=500"
	streamingList = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
)

// swarmPatience is how long thousands of informers may take over one step, on a small machine.
const swarmPatience = 3 * time.Minute

// swarm is a set of informers. Unlike a crowd's watchers they list first, resume, and list again after a 410.
type swarm struct {
	bench   *bench
	running sync.WaitGroup
	size    int64
	// isStaggered has each first watch end early, like those of informers that have been running for long.
	isStaggered bool
	// watching counts the informers that have their state and an open watch, and opened the watches so far.
	watching, opened, changes, expired atomic.Int64
	// current counts the informers that have reached the version that is the goal.
	goal, current atomic.Int64
	lastError     atomic.Pointer[error]
}

func (b *bench) newSwarm() *swarm {
	s := &swarm{bench: b}
	b.t.Cleanup(s.running.Wait)
	return s
}

// add starts an informer, which lasts until the bench's part ends. The path may have selectors.
func (s *swarm) add(client *bed.Client, path, firstState string) {
	s.size++
	i := &informer{swarm: s, client: client.With("Accept", protobufFormat.accept), path: path, firstState: firstState}
	s.running.Go(func() { i.run(s.bench.t.Context()) })
}

// await waits until a counter of the swarm's has reached a value.
func (s *swarm) await(what string, counter *atomic.Int64, want int64) {
	t := s.bench.t
	for deadline := time.Now().Add(swarmPatience); counter.Load() < want; {
		if time.Now().After(deadline) || !bed.Sleep(t.Context(), 10*time.Millisecond) {
			var last error
			if failure := s.lastError.Load(); failure != nil {
				last = *failure
			}
			t.Fatalf("%d of %d %s; the last error was: %v", counter.Load(), want, what, last)
		}
	}
}

func (s *swarm) awaitWatching() { s.await("informers are watching", &s.watching, s.size) }

// reconnect calls interrupt, which must end every watch, and waits until all are open again.
func (s *swarm) reconnect(interrupt func()) {
	before := s.opened.Load()
	interrupt()
	s.await("watches are open again", &s.opened, before+s.size)
	s.awaitWatching()
}

// informer sends what client-go's reflector does, in protobuf, and keeps only its version.
type informer struct {
	*swarm
	client           *bed.Client
	path, firstState string
	// version is "" until it has a state.
	version               string
	isCurrent, hasWatched bool
}

var errExpired = errors.New("410")

func (i *informer) run(ctx context.Context) {
	for {
		err := i.listAndWatch(ctx)
		if errors.Is(err, errExpired) {
			i.expired.Add(1)
			i.version = ""
		}
		if errors.Is(err, io.EOF) {
			continue
		}
		i.lastError.Store(&err)
		const firstBackoff = 800 * time.Millisecond // client-go's, with its jitter
		if !bed.Sleep(ctx, firstBackoff+rand.N(firstBackoff)) {
			return
		}
	}
}

func (i *informer) listAndWatch(ctx context.Context) error {
	if i.version == "" && i.firstState == streamingList {
		return i.watch(ctx, streamingList)
	}
	if i.version == "" {
		if err := i.list(ctx); err != nil {
			return err
		}
	}
	return i.watch(ctx, "watch=true&allowWatchBookmarks=true&resourceVersion="+i.version)
}

func (i *informer) list(ctx context.Context) error {
	response, err := open(ctx, i.client, bed.Query(i.path, i.firstState))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	var list metav1.List // whose items stay unread
	if err := unwrap(body, &list); err != nil {
		return err
	}
	i.reach(list.ResourceVersion)
	return nil
}

func (i *informer) watch(ctx context.Context, parameters string) error {
	const shortestWatch = 300 // client-go's, in seconds; its longest is twice that
	timeout := shortestWatch + rand.N(shortestWatch)
	if i.isStaggered && !i.hasWatched {
		timeout = 1 + rand.N(timeout)
	}
	parameters, i.hasWatched = fmt.Sprint(parameters, "&timeoutSeconds=", timeout), true
	response, err := open(ctx, i.client, bed.Query(i.path, parameters))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	frames := bufio.NewReaderSize(response.Body, 8<<10)
	for i.version == "" {
		if err := i.next(frames); err != nil {
			return err
		}
	}
	i.watching.Add(1)
	defer i.watching.Add(-1)
	i.opened.Add(1)
	for {
		if err := i.next(frames); err != nil {
			return err
		}
	}
}

// next reads one event.
func (i *informer) next(frames *bufio.Reader) error {
	frame, err := nextFrame(frames)
	if err != nil {
		return err
	}
	var event metav1.WatchEvent
	if err := event.Unmarshal(frame); err != nil {
		return err
	}
	if event.Type == bed.Error {
		return errorOf(event)
	}
	var object metav1.PartialObjectMetadata
	if err := unwrap(event.Object.Raw, &object); err != nil {
		return err
	}
	if i.version == "" && object.Annotations[metav1.InitialEventsAnnotationKey] == "" {
		return nil
	}
	if event.Type != bed.Bookmark {
		i.changes.Add(1)
	}
	i.reach(object.ResourceVersion)
	return nil
}

func (i *informer) reach(version string) {
	i.version = version
	goal := i.goal.Load()
	if !i.isCurrent && goal > 0 && versionNumber(version) >= goal {
		i.isCurrent = true
		i.current.Add(1)
	}
}

func versionNumber(version string) int64 {
	number, _ := strconv.ParseInt(version, 10, 64) // zero reaches no goal
	return number
}

func errorOf(event metav1.WatchEvent) error {
	var status metav1.Status
	if err := unwrap(event.Object.Raw, &status); err != nil {
		return err
	}
	if status.Code == http.StatusGone {
		return errExpired
	}
	return fmt.Errorf("ERROR %d: %s", status.Code, status.Message)
}

// unwrap reads a message out of Kubernetes' protobuf envelope.
func unwrap(envelope []byte, into interface{ Unmarshal([]byte) error }) error {
	var unknown runtime.Unknown
	if err := unknown.Unmarshal(bytes.TrimPrefix(envelope, []byte("k8s\x00"))); err != nil {
		return err
	}
	return into.Unmarshal(unknown.Raw)
}
