// Package debounce keeps a polled file from being used in the middle of a rewrite.
//
// Most beginnings of a YAML file are valid YAML, so no parser can tell that a write is under way.
// What tells is that the content is not the same at the next reading.
package debounce

import (
	"bytes"
	"errors"
)

// maxChanges is how many readings in a row may differ before that is reported. One rewrite takes one or two.
const maxChanges = 5

// ErrRestless says that a file's changes never come into effect, since no two readings agree.
var ErrRestless = errors.New("it is different each time that it is read")

// Content follows the readings of one file. The zero Content has had none.
type Content struct {
	started         bool
	settled, latest []byte
	changes         int
}

// Observe takes a reading, and returns the content to use: the newest that two readings in a row
// agreed on. The very first reading has nothing to fall back on, and is used at once.
func (c *Content) Observe(reading []byte) ([]byte, error) {
	if !c.started || bytes.Equal(reading, c.latest) {
		*c = Content{started: true, settled: reading, latest: reading}
		return reading, nil
	}
	c.latest = reading
	c.changes++
	if c.changes >= maxChanges {
		return nil, ErrRestless
	}
	return c.settled, nil
}
