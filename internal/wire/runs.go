package wire

import (
	"hash/maphash"
	"sync/atomic"
)

// A run is objects in a row that are compressed together. Longer runs compress better, and cost more to redo.
const (
	minRunBytes = 48 << 10
	// runSpread is about how far a run goes past its minimum.
	runSpread   = 80 << 10
	maxRunBytes = 256 << 10
)

var keySeed = maphash.MakeSeed()

// RunLength is how many of the objects make up their first run. The objects' own keys decide where runs end, and not
// their places. So most runs stay the same when an object comes or goes, and when a page begins elsewhere.
func RunLength(objects []*Object) int {
	size := 0
	for i, o := range objects {
		size += len(o.body)
		if size >= maxRunBytes || size >= minRunBytes && maphash.String(keySeed, o.Key)%runSpread < uint64(len(o.body)) {
			return i + 1
		}
	}
	return len(objects)
}

// serial stands for an object's bytes, without keeping them alive. Zero is for bytes that no other request will have.
type serial uint64

// The low bits of a serial say what has been cut from the object.
const (
	cutToMetadata serial = 1 << iota
	cutManagedFields
	serialStep
)

var lastSerial atomic.Uint64

func newSerial() serial { return serial(lastSerial.Add(uint64(serialStep))) }

// after is the serial of what is left after a cut, which always leaves the same bytes.
func (s serial) after(cut serial) serial {
	if s == 0 {
		return 0
	}
	return s | cut
}
