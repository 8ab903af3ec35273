package clustersecret

import (
	"strings"
	"unicode"
)

// State is what a served cluster's Secret says beside the way to it.
type State struct {
	Namespace, Name, Version string
	Format                   *Format
	Access                   Access
	// Tag is the one that attaching would give it.
	Tag string
	// Authority is that of its namespace, or nil.
	Authority *Authority
	// Namespaces, if there are any, are all that Argo CD uses. With ClusterResources it also uses what is in none.
	Namespaces       []string
	ClusterResources bool
}

// StateOf leaves the Authority for the caller.
func StateOf(s *Secret, format *Format, access Access) State {
	state := State{
		Namespace: s.Namespace, Name: s.Name, Version: s.ResourceVersion, Format: format, Access: access, Tag: TagOf(s),
	}
	if format == ArgoCD {
		isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
		state.Namespaces = strings.FieldsFunc(string(s.Data["namespaces"]), isSeparator)
		state.ClusterResources = string(s.Data["clusterResources"]) == "true"
	}
	return state
}

// Choice returns false if the command of the Secret's format has never been run in its namespace.
func (s *State) Choice() (_ Choice, isMade bool) {
	if s.Authority == nil {
		return Choice{}, false
	}
	choice, isMade := s.Authority.Choices[s.Format.Command]
	return choice, isMade
}
