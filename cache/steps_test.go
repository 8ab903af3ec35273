package cache

import (
	"net/http"
	"slices"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kubetest"
)

var keys = []string{"x/a", "x/b", "x/c", "y/a", "y/d"}

func (s *simulation) key() string { return pick(s.rand, keys...) }

func (s *simulation) links() []*kubetest.Link {
	return []*kubetest.Link{s.replicas[0].link, s.replicas[1].link, s.direct}
}

// step does one random thing to the cluster, or to one replica.
func (s *simulation) step() {
	index := s.rand.IntN(len(s.replicas))
	l := s.replicas[index].link
	switch dice := s.rand.IntN(100); {
	case dice < 6 && s.hasEvents():
		s.cutAmidDeletions(index)
	case dice < 3:
		s.refuse(index)
	case dice < 42:
		s.writeSome(3)
	case dice < 45:
		s.evict(index)
	case dice < 47:
		s.model.Compact()
	case dice < 50:
		s.model.WriteElsewhere()
	case dice < 56:
		s.model.Bookmark()
	case dice < 62:
		pick(s.rand, s.links()...).Cut()
	case dice < 70:
		s.note("link %d fails in the midst of events", index)
		events := 1 + s.rand.IntN(3)
		l.Change(func(f *kubetest.Faults) { f.DownAfter = events })
	case dice < 79:
		s.note("link %d is up", index)
		l.Set(kubetest.Faults{})
	case dice < 95:
		s.missWrites(index)
	case dice < 96:
		s.loseEvent(index)
	case dice < 97:
		s.ignoreVersions(index)
	default:
		s.rewind()
	}
}

func (s *simulation) writeSome(most int) {
	for range 1 + s.rand.IntN(most) {
		switch key := s.key(); {
		case s.rand.IntN(3) > 0:
			colour := pick(s.rand, "red", "blue")
			s.note("%d: put %s %s", s.model.Put(key, colour), key, colour)
		case s.hasEvents():
			expired := []string{key, s.key(), s.key()}
			s.model.Remove(expired...)
			s.note("%d: delete %v", s.model.Version(), expired)
		default:
			s.model.Remove(key)
			s.note("%d: delete %s", s.model.Version(), key)
		}
	}
}

// missWrites has a replica miss writes, and the cluster forget some or all of them.
func (s *simulation) missWrites(index int) {
	l := s.replicas[index].link
	l.Change(func(f *kubetest.Faults) { f.Down = true })
	s.writeSome(6)
	kept, up := pick[uint64](s.rand, 0, 0, 1, 3), s.rand.IntN(3) > 0
	s.model.Expire(kept)
	l.Cut()
	l.Change(func(f *kubetest.Faults) { f.Down = !up })
	s.note("link %d missed those, and is up: %v; all but %d versions have expired", index, up, kept)
}

// refuse has the cluster refuse a replica's own credential, until its link is up again.
func (s *simulation) refuse(index int) {
	code := pick(s.rand, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound)
	verbs := pick(s.rand, nil, []string{"watch"}, []string{"list", "page"})
	s.note("link %d answers %d to %q", index, code, verbs)
	l := s.replicas[index].link
	l.Change(func(f *kubetest.Faults) { f.Answer = kubetest.Refuse(code, verbs...) })
	l.Cut()
}

// cutAmidDeletions lets a replica hear of only one of the Events that expire together.
func (s *simulation) cutAmidDeletions(index int) {
	synctest.Wait()
	s.replicas[index].link.Change(func(f *kubetest.Faults) { f.DownAfter = 1 })
	s.model.Remove(keys...)
	s.note("%d: delete all, and link %d fails in their midst", s.model.Version(), index)
	if s.rand.IntN(3) == 0 {
		s.evict(index)
	}
}

// evict stops a replica's streams, as a merge or a lack of memory does.
// It keeps clear of a consumer that has dropped among Events, and needs that stream's history.
func (s *simulation) evict(index int) {
	synctest.Wait()
	if slices.ContainsFunc(s.consumers, func(c *consumer) bool { return c.needsHistory.Load() }) {
		return
	}
	s.note("replica %d evicts its streams", index)
	s.replicas[index].evictions.Add(1)
	for _, stream := range s.replicas[index].cache.streams.Streams() {
		stream.Stop()
	}
}

// loseEvent leaves a write for the drift check to find. Consumers stay where they are
// meanwhile, since one that takes a wrong copy to another stream or replica can't be told.
func (s *simulation) loseEvent(index int) {
	if s.settings.Streams.DriftCheckInterval == 0 || s.maxBytes != ample {
		return
	}
	s.calmly(func() {
		s.settle()
		isDown := func(s *stream.Stream) bool { return !s.View().Live() }
		if slices.ContainsFunc(s.replicas[index].cache.streams.Streams(), isDown) {
			return // it may come up, and take over the others' watchers
		}
		lost := s.model.Version() + 1
		s.replicas[index].link.Change(func(f *kubetest.Faults) { f.Lose = lost })
		s.note("link %d loses the next event", index)
		s.writeSome(1)
		if s.rand.IntN(2) == 0 {
			s.model.Bookmark()
		}
		time.Sleep(calm)
	})
}

// ignoreVersions makes every watch of a replica contradict its list, which must not set off a storm of lists.
func (s *simulation) ignoreVersions(index int) {
	s.calmly(func() {
		s.settle()
		s.note("link %d ignores the versions of watches", index)
		l := s.replicas[index].link
		l.Change(func(f *kubetest.Faults) { f.IgnoreVersion = true })
		l.Cut()
		time.Sleep(calm)
	})
}

// rewind restores a backup. It keeps clear of the two cases that can't be covered: the cluster
// overtakes a consumer that is away, or a consumer has dropped among deletions that the restore undoes.
func (s *simulation) rewind() {
	synctest.Wait()
	if slices.ContainsFunc(s.consumers, (*consumer).isTorn) {
		return
	}
	s.calmly(func() {
		s.model.Rewind(1+s.rand.Uint64N(5), s.links()...)
		s.note("rewind to %d", s.model.Version())
	})
}

// calmly makes a fault while consumers behave, and lets everything settle after it.
func (s *simulation) calmly(fault func()) {
	s.setFaulty(false)
	fault()
	s.settle()
	s.setFaulty(true)
}

func (s *simulation) settle() {
	s.setFaulty(false)
	for _, l := range s.links() {
		l.Set(kubetest.Faults{})
	}
	time.Sleep(calm)
	synctest.Wait()
}
