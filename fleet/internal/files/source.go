// Package files reads clusters from kubeconfig files, from a folder of them, and from a pod's service account.
//
// A file that is broken, empty, unreadable or still changing keeps its last good state, and so does a
// context that breaks while its server stays the same. No error quotes a value from a file.
package files

import (
	"errors"
	"maps"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Source reads the files, again and again. The zero Source follows kubectl's rules.
// It is not safe for concurrent use.
type Source struct {
	chooser chooser
	memory  memory
	entries []Entry
}

// SetOptions changes what the next Load reads. Last good states carry over, and so does the pinned
// context while the kubeconfig is the same.
func (s *Source) SetOptions(options Options) {
	if options.Kubeconfig != s.chooser.Kubeconfig {
		s.chooser.pinned, s.chooser.current = "", ""
	}
	s.chooser.Options = options
}

// Load keeps the contract of fleet.Source. The caller must not change the result.
func (s *Source) Load() ([]Entry, error) {
	p := newPass(s.memory)
	entries, err := s.read(p)
	if err != nil {
		// The files that this pass did not get to keep their last good states.
		if s.chooser.loaded {
			maps.Copy(s.memory.files, p.next.files)
		}
		return s.entries, diagnosis.BadKubeconfig(err)
	}
	// To start with one cluster, which is broken, would only hide a mistake.
	if !s.chooser.loaded && s.chooser.Dir == "" && len(entries) == 1 && entries[0].Err != nil {
		return nil, entries[0].Err
	}
	for i := range entries {
		entries[i].Current = entries[i].Name == s.chooser.current
	}
	s.chooser.loaded, s.memory, s.entries = true, p.next, entries
	if len(p.faults) > 0 {
		return entries, diagnosis.BadKubeconfig(errors.Join(p.faults...))
	}
	return entries, nil
}

func (s *Source) read(p *pass) ([]Entry, error) {
	o := s.chooser.Options
	var inDir []Entry
	if o.Dir != "" {
		var err error
		inDir, err = dirEntries(p, o.Dir)
		onlyDir := o.Kubeconfig == "" && len(o.Contexts) == 0 && !o.AllContexts
		if err != nil || onlyDir {
			return inDir, err
		}
	}
	chosen, err := s.chooser.entries(p, inDir)
	return append(inDir, chosen...), err
}
