package watcher

import (
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/source"
)

// succession is where the watchers of a Config go on.
type succession struct {
	config *Config
	// unshared says why a collection is not to be shared there, or "".
	unshared func(apipath.Collection) source.Reason
}

// HandOver has the watchers go on under another Config of the same cluster: those on
// a stream when that stops, and those with a watch of their own at its next event or bookmark.
func (c *Config) HandOver(next *Config, unshared func(apipath.Collection) source.Reason) {
	c.successor.Store(&succession{next, unshared})
}

// latest is the last of the Configs that have been handed over to, or nil.
func (c *Config) latest() (last *succession) {
	for next := c.successor.Load(); next != nil; next = next.config.successor.Load() {
		last = next
	}
	return last
}

// followSuccession reports whether the router has moved to another Config.
func (rt *router) followSuccession() bool {
	next := rt.latest()
	if next == nil {
		return false
	}
	rt.release()
	rt.Config = next.config
	rt.holder = holder{streams: rt.Streams, unshareable: next.unshared(rt.request.Collection)}
	return true
}
