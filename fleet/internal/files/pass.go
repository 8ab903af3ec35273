package files

import (
	"fmt"
)

// memory is the last good state of each file and entry.
type memory struct {
	files   map[string]*file
	entries map[entryKey]goodEntry
}

type entryKey struct{ name, origin string }

type goodEntry struct {
	Entry
	from kubeContext
}

// pass is one reading of the files. It carries over from last to next what it uses, and the rest is forgotten.
type pass struct {
	last, next memory
	// faults name what is broken, and goes on in its last good state.
	faults []error
}

func newPass(last memory) *pass {
	return &pass{last: last, next: memory{files: map[string]*file{}, entries: map[entryKey]goodEntry{}}}
}

// file reads each file once, so that two readings are always a whole pass apart.
func (p *pass) file(path string) *file {
	if f := p.next.files[path]; f != nil {
		return f
	}
	f := p.last.files[path]
	if f == nil {
		f = &file{path: path}
	}
	f.refresh()
	p.next.files[path] = f
	return f
}

// entry makes an entry, or reuses the good one of an unchanged context: its Cluster follows the files that it names.
func (p *pass) entry(name, origin string, from kubeContext) Entry {
	last, known := p.last.entries[entryKey{name, origin}]
	if known && last.from == from {
		return p.keep(last.Entry, from)
	}
	e := from.entry(name, origin)
	if e.Config != nil && e.Config.AuthProvider != nil {
		f := p.file(from.user.LocationOfOrigin)
		e.Config.AuthConfigPersister = storedLogin{Mutex: &f.refreshing, path: f.path, user: e.UserName}
	}
	return p.keep(e, from)
}

// podEntry is entry for the pod's service account.
func (p *pass) podEntry() Entry {
	last, known := p.last.entries[entryKey{inCluster, inClusterOrigin}]
	if known {
		return p.keep(last.Entry, kubeContext{})
	}
	return p.keep(inClusterEntry(), kubeContext{})
}

// keep remembers a good entry. For a broken one it returns the last good state, unless the entry now
// means another server: consumers must not go on reaching the old one.
func (p *pass) keep(e Entry, from kubeContext) Entry {
	key := entryKey{e.Name, e.Origin}
	if e.Err == nil {
		p.next.entries[key] = goodEntry{e, from}
		return e
	}
	last, known := p.last.entries[key]
	if !known || from.server() != "" && from.server() != last.from.server() {
		return e
	}
	p.report(e.Err)
	p.next.entries[key] = last
	return last.Entry
}

func (p *pass) report(err error) {
	if err != nil {
		p.faults = append(p.faults, fmt.Errorf("%w; its last good state stays in use", err))
	}
}
