package multicluster

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// Gateways allow a few kilobytes of headers. Past maxNotes, clusters are named without their reasons,
// and past maxNamesLength they are only counted.
const maxNotes, maxNoteLength, maxNamesLength = 3, 280, 160

// reply is a member's answer, or its failure.
type reply[T any] struct {
	Member
	value  T
	header http.Header
	err    error
	// release ends the context in which the member was asked.
	release func()
}

// replies are in order of the members' names.
type replies[T any] []reply[T]

func (rs replies[T]) without(drop func(error) bool) replies[T] {
	return slices.DeleteFunc(slices.Clone(rs), func(r reply[T]) bool { return drop(r.err) })
}

func (rs replies[T]) answered() replies[T] {
	return rs.without(func(err error) bool { return err != nil })
}

func (rs replies[T]) names() []string {
	var names []string
	for _, r := range rs {
		names = append(names, r.Name)
	}
	return names
}

// failure returns nil if an answer can be made of the replies. It is a NotFound only if every member says so.
func (rs replies[T]) failure() error {
	for _, r := range rs {
		if errors.Is(r.err, errNoRoom) || isBusy(r.err) {
			return r.err // which clusters were left out would be a matter of chance
		}
	}
	if len(rs.answered()) > 0 {
		return nil
	}
	failed := rs.without(apierrors.IsNotFound)
	if len(failed) == 0 {
		return rs[0].err
	}
	first := failed[0]
	status := statusOf(first.err).ErrStatus
	if slices.ContainsFunc(failed, func(r reply[T]) bool { return kube.Code(r.err) != int(status.Code) }) {
		status = answer.NewStatus(http.StatusServiceUnavailable, status.Message).ErrStatus
	}
	status.Message = about(first.Name, status.Message)
	if status.Code != http.StatusTooManyRequests {
		status.Details = nil // with its Retry-After, since each try would wait for every member again
	}
	if len(failed) > 1 {
		status.Message += fmt.Sprintf(" (%s failed too)", named(failed[1:].names()))
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// isMissing reports whether a member may have objects that the caller would get.
// One that lacks the resource has none, and nor has one that refuses the caller.
func isMissing(err error) bool {
	return err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err)
}

// incomplete returns an error that names the missing members, if there are any.
func (rs replies[T]) incomplete() error {
	missing := rs.without(func(err error) bool { return !isMissing(err) })
	if len(missing) == 0 {
		return nil
	}
	return answer.NewStatus(http.StatusServiceUnavailable, fmt.Sprintf("this list would lack %s (%s). "+
		"For the other clusters' objects, add %s=true to the query", named(missing.names()),
		about(missing[0].Name, missing[0].err.Error()), partialParameter))
}

// warnings returns the headers that name each member that failed, and then pass on the members' own Warnings.
func (rs replies[T]) warnings() []string {
	var failures, passed notes
	for _, r := range rs.without(func(err error) bool { return !isMissing(err) }) {
		failures.add(r.Name, r.err.Error())
	}
	for _, r := range rs {
		if r.err != nil && !isMissing(r.err) {
			failures.add(r.Name, r.err.Error())
		}
		theirs, _ := utilnet.ParseWarningHeaders(r.header["Warning"]) // a malformed one is dropped, as clients do
		for _, warning := range theirs {
			passed.add(r.Name, warning.Text)
		}
	}
	return append(failures.headers("left out ", "for other reasons"), passed.headers("", "more warnings")...)
}

// notes are texts, each with the clusters that it is about.
type notes []note

type note struct {
	text     string
	clusters []string
}

func (ns *notes) add(cluster, text string) {
	if len(text) > maxNoteLength {
		text = text[:maxNoteLength] + "..."
	}
	i := slices.IndexFunc(*ns, func(n note) bool { return n.text == text })
	if i < 0 {
		i, *ns = len(*ns), append(*ns, note{text: text})
	}
	(*ns)[i].clusters = append((*ns)[i].clusters, cluster)
}

func (ns *notes) headers(lead, others string) []string {
	shown := min(len(*ns), maxNotes)
	rest := note{text: others}
	for _, n := range (*ns)[shown:] {
		rest.clusters = append(rest.clusters, n.clusters...)
	}
	var headers []string
	for _, n := range append((*ns)[:shown:shown], rest) {
		if clusters := slices.Compact(slices.Sorted(slices.Values(n.clusters))); len(clusters) > 0 {
			headers = append(headers, answer.Warning(lead+named(clusters)+": "+n.text))
		}
	}
	return headers
}

// about begins a message with its cluster, unless it does already.
func about(cluster, message string) string {
	if name := named([]string{cluster}); !strings.HasPrefix(message, name) {
		return name + ": " + message
	}
	return message
}

// named gives `cluster "a"`, `clusters "a", "b"` or `clusters "a", "b" and 7 more`.
func named(clusters []string) string {
	text := strconv.Quote(clusters[0])
	if len(clusters) == 1 {
		return "cluster " + text
	}
	for i, name := range clusters[1:] {
		if len(text)+len(name) > maxNamesLength {
			return fmt.Sprintf("clusters %s and %d more", text, len(clusters)-1-i)
		}
		text += ", " + strconv.Quote(name)
	}
	return "clusters " + text
}

func statusOf(err error) *apierrors.StatusError {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status
	}
	if isBusy(err) {
		return apierrors.NewTooManyRequests(err.Error(), 1)
	}
	return answer.NewStatus(http.StatusServiceUnavailable, err.Error())
}

func isExpired(err error) bool { return kube.Code(err) == http.StatusGone }
