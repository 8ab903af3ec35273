package server

import (
	"slices"
	"sync"

	"github.com/watchproxy/watchproxy/status"
)

// subject tells the log and the status how the reloads of one thing go. It logs each change, and each fault once.
type subject struct {
	server      *server
	name, fault string
}

func (s *server) subject(name string) *subject { return &subject{server: s, name: name} }

func (s *subject) report(changed bool, err error) {
	fault := ""
	if err != nil {
		fault = err.Error()
	}
	log := s.server.Log
	if changed || fault == "" && s.fault != "" {
		log.Info().Str("subject", s.name).Msg("reloaded")
	}
	if fault == s.fault {
		return
	}
	s.fault = fault
	if err != nil {
		log.Warn().Str("subject", s.name).Err(err).Msg("not in effect")
	}
	s.server.reloadErrors.set(s.name, fault)
}

// reloadErrors holds the faults that last.
type reloadErrors struct {
	mu   sync.Mutex
	list []status.ReloadError
}

func (r *reloadErrors) set(subject, fault string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = slices.DeleteFunc(r.list, func(e status.ReloadError) bool { return e.Subject == subject })
	if fault != "" {
		r.list = append(r.list, status.ReloadError{Subject: subject, Message: fault})
	}
}

func (r *reloadErrors) all() []status.ReloadError {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.list)
}
