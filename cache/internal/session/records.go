package session

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// These bound a cluster's table to a few MiB, since consumers choose the names.
const (
	maxResources = 2048
	// maxDetails counts the namespaces and the suspects of all resources.
	maxDetails = 16 << 10
	// maxNameBytes is the longest name of a resource, a group or a namespace, and of nearly every object.
	maxNameBytes = 253
)

// record is all that is kept for one resource.
type record struct {
	*floors
	schedule schedule
}

// recordTable holds the records of one cluster. Past its bounds it asks for more than it must, never for less.
// It is safe for concurrent use.
type recordTable struct {
	mu      sync.Mutex
	records *simplelru.LRU[schema.GroupResource, *record]
	details int
	// forgotten is where a new record starts, since it may be that of a resource which was dropped.
	forgotten floor
}

func newRecordTable() *recordTable {
	l := &recordTable{}
	l.records, _ = simplelru.NewLRU(maxResources, l.forgetLocked) // fails only for a size below 1
	return l
}

// forgetLocked keeps no version, since another resource may be in another etcd.
func (l *recordTable) forgetLocked(_ schema.GroupResource, dropped *record) {
	l.details -= dropped.size()
	l.forgotten = l.forgotten.merge(floor{unknownUntil: time.Now()})
	l.forgotten = l.forgotten.merge(floor{unknownUntil: dropped.summary().unknownUntil})
}

// with calls use under the lock.
func (l *recordTable) with(resource schema.GroupResource, use func(*record)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	resource = stored(resource)
	rec, held := l.records.Get(resource)
	if !held {
		rec = &record{floors: newFloors()}
		rec.note(fact{floor: l.forgotten})
		l.details += rec.size()
		l.records.Add(resource, rec)
	}
	l.changeLocked(rec, use)
	if l.details > maxDetails {
		largest := slices.MaxFunc(l.records.Values(), func(a, b *record) int { return cmp.Compare(a.size(), b.size()) })
		l.changeLocked(largest, (*record).compact)
	}
}

func (l *recordTable) changeLocked(rec *record, change func(*record)) {
	before := rec.size()
	change(rec)
	l.details += rec.size() - before
}

// each calls visit under the lock. It must not change the floors.
func (l *recordTable) each(visit func(schema.GroupResource, *record)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, resource := range l.records.Keys() {
		rec, _ := l.records.Peek(resource)
		visit(resource, rec)
	}
}

func (l *recordTable) note(resource schema.GroupResource, f fact) {
	if len(resource.Group) > maxNameBytes || len(resource.Resource) > maxNameBytes || len(f.namespace) > maxNameBytes {
		return // there is no such collection
	}
	if f.suspect && len(f.name) > maxNameBytes {
		f.suspect, f.unknownUntil = false, time.Now()
	}
	// A copy, so that the table doesn't hold on to the whole request line.
	f.namespace, f.name = strings.Clone(f.namespace), strings.Clone(f.name)
	resource.Group, resource.Resource = strings.Clone(resource.Group), strings.Clone(resource.Resource)
	l.with(resource, func(rec *record) { rec.note(f) })
}

var (
	coreEvents = schema.GroupResource{Resource: "events"}
	newEvents  = schema.GroupResource{Group: "events.k8s.io", Resource: "events"}
	pods       = schema.GroupResource{Resource: "pods"}
	bindings   = schema.GroupResource{Resource: "bindings"}
)

// stored returns the resource whose objects a request reads or writes.
func stored(resource schema.GroupResource) schema.GroupResource {
	switch resource {
	case newEvents:
		return coreEvents
	case bindings:
		return pods
	default:
		return resource
	}
}
