package stream

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
)

const (
	// A few watchers from before the history cost the cluster less on watches of their own, which it filters.
	loneWatchers, loneInterval = 4, 15 * time.Second
	// Watchers gather for a replay. Each one that exists doubles the wait for another, so that there are few.
	firstGather, maxGather = 100 * time.Millisecond, 3200 * time.Millisecond
	// maxReplayTries is enough for a search by halves among all the watchers that a proxy can have.
	maxReplayTries = 40
	// replayLinger is how long a replay waits for more watchers, and how long it may be behind a stream that moves.
	replayLinger = 15 * time.Second
	// replayPause follows a replay that failed for another cause than its version.
	replayPause = 5 * time.Second
)

// replays lets a herd of watchers that resume from before a stream's history share the way there.
// It starts a replay at the oldest of their versions. If that has expired, it searches for the oldest that hasn't.
type replays struct {
	*Config
	contents *contents
	tasks    *task.Group
	lone     *rate.Limiter
	// starting has a round for exact replays, and one for the others.
	starting round.Group[bool, struct{}]

	mu   sync.Mutex
	open []*openReplay
	// wanted are the versions of the watchers that wait for each kind of round.
	wanted map[bool][]uint64
	// searching is set from a version that has expired until the herd is gone.
	searching   bool
	pausedUntil time.Time
}

type openReplay struct {
	*replay
	cancel context.CancelFunc
	// The replays' lock guards the rest.
	used   time.Time
	sealed bool
	// behindSince is when the stream was first seen to have events that the replay had not reached.
	behindSince  time.Time
	events, head uint64
}

func newReplays(config *Config, contents *contents, tasks *task.Group) *replays {
	rs := &replays{
		Config: config, contents: contents, tasks: tasks,
		lone: rate.NewLimiter(rate.Every(loneInterval), loneWatchers), wanted: map[bool][]uint64{},
	}
	rs.starting.Go, rs.starting.Gather = tasks.Go, rs.gather
	return rs
}

// join returns a cursor from a version, the cluster's 410, or the source.Miss for a watch of the consumer's own.
func (rs *replays) join(ctx context.Context, f *store.Filter, version uint64) (*store.Cursor, error) {
	exact := f.Selector.IsMutable()
	for try := range maxReplayTries {
		v := rs.contents.view()
		if err := v.checkExpired(version); err != nil {
			return nil, err
		}
		cursor, giveUp := rs.resume(f, version, exact)
		if cursor != nil {
			return cursor, nil
		}
		if giveUp || !v.Live() || try == 0 && rs.lone.Allow() {
			break
		}
		rs.want(version, exact)
		if _, err := rs.starting.Do(ctx, exact, func() (struct{}, error) { return struct{}{}, rs.start(exact) }); err != nil {
			break
		}
	}
	return nil, source.Miss(source.BeforeHistory)
}

// resume tries the open replays. It gives up if another would do no better.
func (rs *replays) resume(f *store.Filter, version uint64, exact bool) (cursor *store.Cursor, giveUp bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.open {
		if exact && !r.exact {
			continue
		}
		cursor, covered := r.log.Resume(f, version)
		if cursor != nil {
			r.used = time.Now()
			return cursor, false
		}
		giveUp = giveUp || covered
	}
	return nil, giveUp || time.Now().Before(rs.pausedUntil)
}

func (rs *replays) want(version uint64, exact bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.wanted[exact] = append(rs.wanted[exact], version)
}

func (rs *replays) gather() {
	rs.mu.Lock()
	pause := min(firstGather<<min(len(rs.open), 10), maxGather)
	rs.mu.Unlock()
	backoff.Sleep(rs.tasks.Context(), pause)
}

// start opens a replay for the waiting watchers that still need one.
func (rs *replays) start(exact bool) error {
	v := rs.contents.view()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	versions := slices.DeleteFunc(rs.wanted[exact], func(version uint64) bool {
		return version <= v.versions.expired || slices.ContainsFunc(rs.open, func(r *openReplay) bool {
			return (r.exact || !exact) && r.log.Reaches(version)
		})
	})
	delete(rs.wanted, exact)
	if !v.Live() || len(versions) == 0 {
		return v.Err()
	}
	slices.Sort(versions)
	from := versions[0]
	if rs.searching {
		from = versions[(len(versions)-1)/2]
	}

	log := store.NewReplay(v.Store.Type(), from, rs.storeOptions(rs.tasks))
	ctx, cancel := context.WithCancel(rs.tasks.Context())
	r := &openReplay{
		replay: &replay{Config: rs.Config, log: log, main: v.Store, exact: exact},
		cancel: cancel, used: time.Now(), events: v.counts.events,
	}
	rs.open = append(rs.open, r)
	rs.tasks.Go(func() { rs.finish(r, r.run(ctx)) })
	return nil
}

// finish keeps a replay that is complete for watchers that come late. The cursors of any other try again.
func (rs *replays) finish(r *openReplay, err error) {
	expired := kube.Code(err) == http.StatusGone
	if expired {
		rs.contents.noteExpired(r.log.Head(), err)
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	switch {
	case err == nil:
		r.sealed = true
		return
	case expired:
		rs.searching = true
	case slices.Contains(rs.open, r):
		rs.pausedUntil = time.Now().Add(replayPause)
	}
	rs.dropLocked(func(other *openReplay) bool { return other == r })
}

// sweep drops the replays that nobody needs, and those that have stopped short of a stream that moves.
func (rs *replays) sweep(v View) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	now := time.Now()
	rs.dropLocked(func(r *openReplay) bool {
		stats := r.log.Stats()
		if stats.Cursors > 0 {
			r.used = now
		}
		if stats.Head != r.head {
			r.head, r.behindSince = stats.Head, time.Time{}
		}
		if v.counts.events != r.events && r.behindSince.IsZero() {
			r.behindSince = now
		}
		stuck := !r.sealed && !r.behindSince.IsZero() && now.Sub(r.behindSince) > replayLinger
		if stuck {
			rs.pausedUntil = now.Add(replayPause)
		}
		return stuck || r.main != v.Store || now.Sub(r.used) > replayLinger
	})
	if rs.lone.Tokens() >= loneWatchers {
		rs.searching = false
	}
}

// size is the memory of the replays.
func (rs *replays) size() (bytes int64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.open {
		stats := r.log.Stats()
		bytes += stats.Bytes + stats.HistoryBytes
	}
	return bytes
}

// dropAll sends the replays' watchers to watches of their own.
func (rs *replays) dropAll() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if len(rs.open) > 0 {
		rs.pausedUntil = time.Now().Add(replayPause)
	}
	rs.dropLocked(func(*openReplay) bool { return true })
}

func (rs *replays) dropLocked(which func(*openReplay) bool) {
	rs.open = slices.DeleteFunc(rs.open, func(r *openReplay) bool {
		if !which(r) {
			return false
		}
		r.cancel()
		r.log.End(ErrMoved)
		return true
	})
}
