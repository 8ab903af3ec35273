package secrets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

const (
	// The server ends each watch after watchTime, so one that is silent for longer is dead.
	watchTime      = time.Minute
	silenceTimeout = watchTime + 15*time.Second
	maxBackoff     = 5 * time.Second
	maxListBytes   = 256 << 20
)

// follower keeps the entries of one format in one namespace. Only a list that succeeded, or an event, changes them.
type follower struct {
	client    kubeclient.Client
	namespace string
	format    clustersecret.Format
	policy    Policy
	// version is where the next watch starts. It is empty when a list is owed.
	version string

	mu sync.Mutex
	// entries are by the names of their Secrets.
	entries map[string]Entry
	err     error
}

func (f *follower) run(ctx context.Context) {
	pause := backoff.Backoff{Max: maxBackoff}
	for {
		began := time.Now()
		var err error
		if f.version == "" {
			err = f.list(ctx)
		}
		if err == nil {
			err = f.watch(ctx)
		}
		if time.Since(began) > maxBackoff {
			pause.Reset()
		}
		if !backoff.Sleep(ctx, pause.Next(err)) {
			return
		}
	}
}

func (f *follower) list(ctx context.Context) error {
	list, err := f.format.List(ctx, f.client, f.namespace)
	if err != nil {
		return f.report("list", err)
	}
	f.version = list.ResourceVersion
	f.mu.Lock()
	defer f.mu.Unlock()
	last := f.entries
	f.entries = map[string]Entry{}
	for i := range list.Items {
		f.putLocked(&list.Items[i], last)
	}
	return nil
}

func (f *follower) putLocked(s *clustersecret.Secret, last map[string]Entry) {
	if f.format.Name(s) == "" {
		delete(f.entries, s.Name)
		return
	}
	f.entries[s.Name] = newEntry(s, f.format, f.policy, last[s.Name])
}

var errWatchFailed = errors.New("the watch ended with an error")

// watch applies events until the watch ends. Unless it ends cleanly, a list is owed. So it is after a watch with not
// even a bookmark: that is all that a server says of a version that it has lost, as by a restore of its etcd.
func (f *follower) watch(ctx context.Context) error {
	query := f.format.Query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", f.version)
	query.Set("timeoutSeconds", strconv.Itoa(int(watchTime.Seconds())))
	response, err := f.client.Do(kubeclient.NewGet(ctx, clustersecret.Path(f.namespace), query, "application/json"))
	if f.report("watch", err) != nil {
		f.version = ""
		return err
	}
	defer func() { _ = response.Body.Close() }()
	events, heard := json.NewDecoder(response.Body), false
	for err == nil {
		err = f.applyNext(events)
		heard = heard || err == nil
	}
	if errors.Is(err, io.EOF) && heard {
		return nil
	}
	f.version = ""
	return err
}

func (f *follower) applyNext(events *json.Decoder) error {
	var event struct {
		Type   watch.EventType      `json:"type"`
		Object clustersecret.Secret `json:"object"`
	}
	if err := events.Decode(&event); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch event.Type {
	case watch.Added, watch.Modified:
		f.putLocked(&event.Object, f.entries)
	case watch.Deleted:
		delete(f.entries, event.Object.Name)
	case watch.Bookmark:
	default:
		return errWatchFailed
	}
	f.version = event.Object.ResourceVersion
	return nil
}

// report keeps the outcome of a request for load, and returns err.
func (f *follower) report(verb string, err error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = nil
	if err != nil {
		attempt := diagnosis.Attempt{Verb: verb, Resource: schema.GroupResource{Resource: "secrets"}, Namespace: f.namespace}
		f.err = fmt.Errorf("%s's clusters are not followed: %s", f.format.Owner, diagnosis.Of(attempt, err).Cause)
	}
	return err
}

// load returns the entries, and what is wrong with the follower or with entries that are served all the same.
func (f *follower) load() ([]Entry, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var entries []Entry
	errs := []error{f.err}
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		entries, errs = append(entries, f.entries[name]), append(errs, f.entries[name].fault)
	}
	return entries, errors.Join(errs...)
}
