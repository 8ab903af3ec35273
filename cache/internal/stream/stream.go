// Package stream is one upstream list-and-watch, which any number of consumers share.
//
// A stream keeps a store equal to the cluster's collection at some version, and logs every change to it.
// It survives cuts, expired versions and restarts of the server, and logs what it missed as a gap. It does
// not survive a restore or a lost event: when it finds one it drops the store, and its watchers get 410.
//
// Its life is the table in state.go and the loop in life.go. Readers get a View, and ask for things by a method.
package stream

import (
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// Stream is safe for concurrent use. It is a budget.Tenant.
type Stream struct {
	*Usage
	*ConsistentReads
	*Fetcher

	config   *Config
	tasks    *task.Group
	contents *contents
	mailbox  *mailbox
	life     *life
	labels   *fieldLabels
	replays  *replays
	mover    *mover
}

// New starts nothing.
func New(config Config) *Stream {
	c := &config
	s := &Stream{Usage: newUsage(), config: c, contents: newContents(c), mailbox: &mailbox{}}
	s.tasks = task.NewGroup(func(cause any) {
		defer s.Stop()
		c.OnPanic(cause)
	})
	judge := newJudge(c)
	verifier := &verifier{Config: c, contents: s.contents, mailbox: s.mailbox, tasks: s.tasks}
	verifier.rounds.Go = s.tasks.Go
	receiver := &receiver{Config: c, contents: s.contents, verifier: verifier, judge: judge}
	receiver.tried, receiver.markTried = context.WithCancel(s.tasks.Context())
	loader := &loader{Config: c, contents: s.contents, verifier: verifier, receiver: receiver, tasks: s.tasks}
	s.life = &life{
		Config: c, usage: s.Usage, contents: s.contents, mailbox: s.mailbox,
		loader: loader, verifier: verifier, receiver: receiver, judge: judge,
	}
	s.ConsistentReads = &ConsistentReads{
		config: c, contents: s.contents, mailbox: s.mailbox, verifier: verifier, receiver: receiver, crowd: &crowd{},
	}
	s.Fetcher = &Fetcher{config: c, contents: s.contents, verifier: verifier}
	s.labels, s.replays = &fieldLabels{Config: c, tasks: s.tasks}, newReplays(c, s.contents, s.tasks)
	s.mover = &mover{Config: c, contents: s.contents, verifier: verifier, goTask: s.tasks.Go}
	s.fetches.Go, s.labels.trying.Go, verifier.rounds.Gather = s.tasks.Go, s.tasks.Go, s.gather
	s.comparisons.Go, s.comparisons.Gather = s.tasks.Go, s.gather
	return s
}

// Run keeps the stream until ctx ends, Stop is called or one of its goroutines panics, and then
// returns ErrMoved. It returns ErrGone once the resource is gone, or is no longer what it was.
func (s *Stream) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.Stop)()
	running := s.tasks.Context()
	drift := &driftChecker{Config: s.config, contents: s.contents, mailbox: s.mailbox, verifier: s.life.verifier}
	s.tasks.Go(func() { s.stop(s.life.run(running)) })
	s.tasks.Go(func() { drift.run(running) })
	s.tasks.Go(func() { s.applyTimeLimits(running) })
	s.tasks.Go(func() { s.mover.run(running) })
	s.tasks.Wait()
	s.replays.dropAll()
	return s.contents.stop(ErrMoved)
}

// Stop frees the stream's memory, and has its watchers go on elsewhere.
func (s *Stream) Stop() { s.stop(ErrMoved) }

func (s *Stream) stop(cause error) {
	defer s.tasks.Stop()
	_ = s.contents.stop(cause) // Run reports it
	s.replays.dropAll()
}

func (s *Stream) applyTimeLimits(ctx context.Context) {
	for backoff.Sleep(ctx, tick) {
		v := s.View()
		s.replays.sweep(v)
		if v.Store == nil {
			continue
		}
		v.Store.Trim(s.config.Tuning.HistoryBytes)
		if v.stale {
			v.Store.Interrupt(StaleError(time.Since(v.contact.lost), v.contact.fault))
		}
	}
}

// Format is that of the stream's objects.
func (s *Stream) Format() wire.Format { return s.config.Format }

// View returns the stream as it stands.
func (s *Stream) View() View { return s.contents.view() }

// IsOwned reports whether the stream serves one consumer alone.
func (s *Stream) IsOwned() bool { return s.config.Owner != nil }

// AwaitWatching returns once the stream's first watch has been accepted or has failed, which is its owner's access check.
func (s *Stream) AwaitWatching(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	select {
	case <-s.life.receiver.tried.Done():
	case <-ctx.Done():
	}
}

// HasWholeObjects reports whether the stream's objects have more than their metadata.
func (s *Stream) HasWholeObjects() bool { return s.config.hasWholeObjects() }

// AwaitLoaded returns the view once the stream has loaded, failed to, or stopped; or when
// ctx ends; or, for a read that the cluster could answer sooner, when that has waited enough.
func (s *Stream) AwaitLoaded(ctx context.Context, read Read) View {
	if !s.config.isSmall(read) || s.View().Store != nil {
		v, _ := s.contents.await(ctx, nil)
		return v
	}
	defer s.crowd.enter(read.Client)()
	for {
		v, over := s.contents.await(ctx, time.After(loadPollInterval))
		if over || read.hasWaitedEnough(v, s.crowd.isLarge()) {
			return v
		}
	}
}

// BeginBy asks a stream that has yet to list to begin no later than a version, from which a watcher resumes.
func (s *Stream) BeginBy(version uint64) { s.life.loader.beginBy(version) }

// Filter returns what picks a read's objects out of the view's store. The error is
// a source.Miss, for a field selector that the server has not been seen to accept.
func (s *Stream) Filter(ctx context.Context, v View, read Read) (*store.Filter, error) {
	f := s.config.filterFor(read)
	return f, s.labels.check(ctx, v, &f.Selector)
}

// Replay returns a cursor from a version that the store doesn't cover, which ends with ErrMoved at one that it
// does. The error is the cluster's 410, or a source.Miss if the watcher is better off with a watch of its own.
func (s *Stream) Replay(ctx context.Context, f *store.Filter, version uint64) (*store.Cursor, error) {
	return s.replays.join(ctx, f, version)
}

// Go runs a reader's work, which must end once the store has, as one of the stream's. It does nothing after Stop.
func (s *Stream) Go(work func()) { s.tasks.TryGo(work) }

// Enlist has a watcher moved to a watch of its own if the stream fails and that would work, until remove.
func (s *Stream) Enlist(w Movable) (remove func()) { return s.mover.add(w) }

// NoteExpired remembers that the cluster has refused to watch from a version.
func (s *Stream) NoteExpired(version uint64, gone error) { s.contents.noteExpired(version, gone) }

// Doubt returns a fault if the cluster's 401, 403 or 404 for a consumer's
// read of this collection may be that of a server which is still starting.
func (s *Stream) Doubt(code int) *diagnosis.Fault {
	v := s.View()
	switch c := v.contact; {
	case v.Store == nil:
		return nil
	case code == http.StatusNotFound:
		s.mailbox.post(result{outcome: watchOver}) // to find out whether it lasts
		return s.config.explain("list", apierrors.NewServiceUnavailable(
			"the cluster answers 404 for a resource that it has just served, as a server does while it starts"))
	case c.failure != nil && (kube.IsRefusal(c.failure) || c.fault.Kind == diagnosis.Refused):
		return c.fault
	default:
		return nil
	}
}

// Stats measures the store, if there is one.
func (s *Stream) Stats() store.Stats {
	if st := s.View().Store; st != nil {
		return st.Stats()
	}
	return store.Stats{}
}

// Size is the memory of the stream's objects and history.
func (s *Stream) Size() int64 {
	stats := s.Stats()
	return stats.Bytes + stats.HistoryBytes + s.replays.size()
}

// Trim drops the history that no open watcher is about to read.
func (s *Stream) Trim() {
	s.replays.dropAll()
	if st := s.View().Store; st != nil {
		st.Trim(0)
	}
}

// Evict stops an idle stream, and unshares one that is too large until there is room for it.
func (s *Stream) Evict(why budget.Eviction) {
	if why == budget.Idle {
		s.Stop()
		return
	}
	s.config.Budget.NoteOversize(s.config.loadName(), s.Size())
	s.mailbox.post(result{outcome: abandoned})
	s.contents.unshare(source.CacheFull)
}

// Report describes the stream. One that can't be shared for its format, size or versions
// has no fault, and is not shown: the status lists it among the unshared resources.
func (s *Stream) Report() (report status.Stream, shown bool) {
	v, client := s.View(), s.config.Client
	report = status.Stream{
		Resource: client.GroupResource().String(), APIVersion: client.GroupVersion().String(),
		Prefix: client.Prefix, Namespace: client.Namespace, Format: s.config.Format.String(),
		LabelSelector: client.Selector.Labels, FieldSelector: client.Selector.Fields,
		Owned: s.IsOwned(), State: v.Availability(), LastContact: v.contact.last,
		Reconnects: v.counts.reconnects, Lists: v.counts.lists, Events: v.counts.events,
	}
	if v.Store != nil {
		stats := v.Store.Stats()
		report.ResourceVersion, report.Consumers = wire.FormatVersion(stats.Head), stats.Cursors
		report.Objects, report.Bytes, report.HistoryBytes = stats.Objects, stats.Bytes, stats.HistoryBytes
	}
	if v.contact.failure != nil || !v.contact.lost.IsZero() {
		report.LastError = v.contact.fault
	}
	return report, !v.Stopped && (v.Unshared == "" || s.contents.faults.Current() != nil)
}
