package watcher

// HandOver has the watches go on under another Config of the same cluster: those on
// a stream when that stops, and those with a watch of their own at its next event or bookmark.
func (c *Config) HandOver(next *Config) { c.successor.Store(next) }

// latest is the last of the Configs that have been handed over to, or else this one.
func (c *Config) latest() *Config {
	for c.successor.Load() != nil {
		c = c.successor.Load()
	}
	return c
}

// followSuccession reports whether the place has moved to another Config.
func (p *place) followSuccession() bool {
	next := p.latest()
	if next == p.Config {
		return false
	}
	p.release()
	p.Config = next
	p.holder = holder{streams: p.Streams, unshareable: p.whyNotShared(p.request)}
	return true
}
