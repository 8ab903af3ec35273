package wire

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"
	"unsafe"
	"weak"
)

// keepBlocks outlasts the ten minutes between Argo CD's lists.
const keepBlocks = 15 * time.Minute

// run is objects, and how each is framed. Equal runs have equal bytes.
type run struct {
	framing string
	objects []*Object
	// lasting is set if later requests are likely to have the run too, and not only those that are being served now.
	lasting bool
}

// place is where a run's block is kept. A lasting run takes the place of its older self.
func (r run) place() uint64 {
	first, last := r.objects[0], r.objects[len(r.objects)-1]
	if !r.lasting {
		return uint64(first.serial)
	}
	type extent struct {
		framing, first, last, apiVersion, kind string
		format                                 Format
		count                                  int
		cuts                                   serial
	}
	t := first.typ
	return maphash.Comparable(keySeed, extent{
		r.framing, first.Key, last.Key, t.APIVersion, t.Kind, t.Format, len(r.objects), first.serial % serialStep,
	})
}

func (r run) isOnce() bool {
	return slices.ContainsFunc(r.objects, func(o *Object) bool { return o.serial == 0 })
}

// sharedBlock is the block of a run. Whoever needs it first compresses it.
type sharedBlock struct {
	framing string
	serials []serial
	once    sync.Once
	block
}

func newSharedBlock(r run) *sharedBlock {
	s := &sharedBlock{framing: r.framing, serials: make([]serial, len(r.objects))}
	for i, o := range r.objects {
		s.serials[i] = o.serial
	}
	return s
}

func (s *sharedBlock) isOf(r run) bool {
	return s != nil && s.framing == r.framing &&
		slices.EqualFunc(s.serials, r.objects, func(s serial, o *Object) bool { return s == o.serial })
}

func (s *sharedBlock) size() int64 {
	return int64(cap(s.deflated) + len(s.serials)*int(unsafe.Sizeof(serial(0))) + int(unsafe.Sizeof(*s)))
}

type keptBlock struct {
	*sharedBlock
	used time.Time
}

// Blocks lets consumers share what has been compressed. It is safe for concurrent use.
type Blocks struct {
	resize func(bytes int64)

	mu sync.Mutex
	// inUse finds a block for as long as anybody holds it. So a crowd has one copy even when none can be kept.
	inUse map[uint64]weak.Pointer[sharedBlock]
	kept  map[uint64]keptBlock
	bytes int64
}

// NewBlocks returns an empty set. It tells resize how much it keeps, under its own lock.
func NewBlocks(resize func(bytes int64)) *Blocks {
	return &Blocks{resize: resize, inUse: map[uint64]weak.Pointer[sharedBlock]{}, kept: map[uint64]keptBlock{}}
}

// get returns the block of a run, for which it may call compress. Nil Blocks share nothing.
func (b *Blocks) get(r run, compress func() block) *block {
	if b == nil || r.isOnce() {
		return new(compress())
	}
	place := r.place()
	b.mu.Lock()
	shared := b.inUse[place].Value()
	if !shared.isOf(r) {
		shared = newSharedBlock(r)
		b.inUse[place] = weak.Make(shared)
	}
	b.mu.Unlock()
	shared.once.Do(func() { shared.block = compress() })
	if r.lasting {
		b.keep(place, shared)
	}
	return &shared.block
}

func (b *Blocks) keep(place uint64, shared *sharedBlock) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.kept[place].sharedBlock
	b.kept[place] = keptBlock{shared, time.Now()}
	if old == shared {
		return
	}
	if old != nil {
		b.bytes -= old.size()
	}
	b.bytes += shared.size()
	b.resize(b.bytes)
}

// Sweep drops the blocks that have long been unused.
func (b *Blocks) Sweep() { b.dropUsedBefore(time.Now().Add(-keepBlocks)) }

// Clear drops all blocks. Those that are being written stay until that is done.
func (b *Blocks) Clear() { b.dropUsedBefore(time.Now().Add(time.Hour)) }

func (b *Blocks) dropUsedBefore(limit time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.inUse, func(_ uint64, p weak.Pointer[sharedBlock]) bool { return p.Value() == nil })
	for place, kept := range b.kept {
		if kept.used.Before(limit) {
			delete(b.kept, place)
			b.bytes -= kept.size()
		}
	}
	b.resize(b.bytes)
}
