package status

import (
	"fmt"
	"strings"
	"unicode"
)

// FaultKind is a class of fault, such as "dns" or "rbac". docs/troubleshooting.md lists them.
type FaultKind string

// Fault is a failure, explained.
type Fault struct {
	Kind     FaultKind `json:"kind"`
	Cluster  string    `json:"cluster"`
	Identity string    `json:"identity,omitempty"`
	// Cause says what was tried and what went wrong.
	Cause string `json:"cause"`
	Cure  string `json:"cure"`
	// Manifest is YAML that mends an RBAC fault.
	Manifest string `json:"manifest,omitempty"`
}

// Error is one line: cluster, identity, verb and resource, cause, cure.
func (f *Fault) Error() string {
	line := fmt.Sprintf("cluster %q", f.Cluster)
	if f.Identity != "" {
		line += ", as " + f.Identity
	}
	line += ": " + f.Cause
	if f.Cure != "" {
		line += ". " + f.Cure
	}
	// A server's text must not break a log line or steer a terminal.
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line))
}
