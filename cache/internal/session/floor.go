package session

import (
	"maps"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// floor is the oldest state that a session read may show. The zero value allows any.
type floor struct {
	// version must have been reached. It last rose at the time raised.
	version uint64
	raised  time.Time
	// unknownUntil, unless it is zero, says that something up to that time has a version which nobody has told us.
	// No state will do until the cluster has been asked for its version after that time.
	unknownUntil time.Time
}

func (f floor) merge(other floor) floor {
	if other.version > f.version {
		f.version, f.raised = other.version, other.raised
	}
	if other.unknownUntil.After(f.unknownUntil) {
		f.unknownUntil = other.unknownUntil
	}
	return f
}

func (f floor) isKnown() bool { return f.unknownUntil.IsZero() }

// settledBy reports whether the answer to a question that was asked at that time gives the unknown version.
func (f floor) settledBy(asked time.Time) bool { return !f.isKnown() && f.unknownUntil.Before(asked) }

type objectName struct{ namespace, name string }

// fact is what one answer has shown of a resource.
type fact struct {
	// An empty namespace stands for all, and the name may be empty.
	objectName
	floor
	// exists is set if the object was there at the floor's version, as a request that was sent at the time asked found.
	exists bool
	asked  time.Time
	// suspect is set if the object is gone or has changed, at an unknown version. A state without it will do.
	suspect bool
}

// floors are those of one resource, under all its API versions and formats. They are not safe for concurrent use.
//
// Each namespace has its own, since the stream of one never hears of the versions of another.
type floors struct {
	// byNamespace has under "" what holds for all.
	byNamespace map[string]floor
	// suspects has the time since which each is one.
	suspects map[objectName]time.Time
	// noted is when a version was last noted.
	noted time.Time
	// cleared counts the times that suspects have been traded for a higher floor.
	cleared int
}

func newFloors() *floors {
	return &floors{byNamespace: map[string]floor{}, suspects: map[objectName]time.Time{}}
}

func (fs *floors) size() int { return len(fs.byNamespace) + len(fs.suspects) }

func (fs *floors) note(f fact) {
	now := time.Now()
	if f.version != 0 {
		f.raised, fs.noted = now, now
	}
	if f.floor != (floor{}) {
		fs.byNamespace[f.namespace] = fs.byNamespace[f.namespace].merge(f.floor)
	}
	since, isSuspect := fs.suspects[f.objectName]
	switch {
	case f.suspect:
		fs.suspects[f.objectName] = now
	case f.exists && isSuspect && since.Before(f.asked):
		delete(fs.suspects, f.objectName) // the version is from after whatever made it one
		fs.cleared++
	}
}

// of returns the floor of a namespace or, given "", of all.
func (fs *floors) of(namespace string) floor {
	if namespace != "" {
		return fs.byNamespace[""].merge(fs.byNamespace[namespace])
	}
	var all floor
	for _, f := range fs.byNamespace {
		all = all.merge(f)
	}
	return all
}

// suspectedSince returns the latest time at which one of the objects became a suspect, or zero if none is.
func (fs *floors) suspectedSince(objects []*wire.Object) (latest time.Time) {
	if len(fs.suspects) == 0 {
		return latest
	}
	for _, o := range objects {
		if since := fs.suspects[objectName{o.Namespace, o.Name}]; since.After(latest) {
			latest = since
		}
	}
	return latest
}

func (fs *floors) canSettle(asked time.Time) bool {
	for _, f := range fs.byNamespace {
		if f.settledBy(asked) {
			return true
		}
	}
	return false
}

// settle takes in the cluster's version, which covers all that happened before it was asked for.
func (fs *floors) settle(version uint64, asked time.Time) {
	fs.cleared++
	maps.DeleteFunc(fs.suspects, func(o objectName, since time.Time) bool {
		settled := fs.byNamespace[""].settledBy(asked) || fs.byNamespace[o.namespace].settledBy(asked)
		return settled && since.Before(asked)
	})
	for namespace, f := range fs.byNamespace {
		if f.settledBy(asked) {
			f = f.merge(floor{version: version, raised: time.Now()})
			f.unknownUntil = time.Time{}
		}
		if f.version > version && fs.noted.Before(asked) {
			f.version = version // etcd has been restored, and no stream would reach the old one
		}
		fs.byNamespace[namespace] = f
	}
}

// summary is one floor that asks for at least as much as all of them.
func (fs *floors) summary() floor {
	all := fs.of("")
	if len(fs.suspects) > 0 {
		all = all.merge(floor{unknownUntil: time.Now()})
	}
	return all
}

// compact gives up detail, and no promise.
func (fs *floors) compact() {
	fs.byNamespace, fs.suspects = map[string]floor{"": fs.summary()}, map[objectName]time.Time{}
	fs.cleared++
}

// minimum is what one read must reach. It leaves out what is answered after the read began, which it need not hold.
type minimum struct {
	floor
	namespace string
	from      *floors
	cleared   int
}

func (fs *floors) minimumFor(namespace string) minimum {
	return minimum{fs.of(namespace), namespace, fs, fs.cleared}
}

// renew raises a minimum if any suspect that it relied on may be one no longer.
func (fs *floors) renew(b minimum) minimum {
	if b.from == fs && b.cleared == fs.cleared {
		return b
	}
	return fs.minimumFor(b.namespace)
}
