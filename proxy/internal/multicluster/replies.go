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

// Gateways allow a few kilobytes of headers. Past maxNotes, clusters are named without their reasons.
const maxNotes, maxNoteLength = 5, 400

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
	if slices.ContainsFunc(rs, func(r reply[T]) bool { return errors.Is(r.err, errNoRoom) }) {
		return errNoRoom // which clusters were left out would be a matter of chance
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
	// With no Retry-After, since each try would wait for every member again.
	status.Message, status.Details = fmt.Sprintf("%s: %s", named([]string{first.Name}), status.Message), nil
	if len(failed) > 1 {
		status.Message += fmt.Sprintf(" (%s failed too)", named(failed[1:].names()))
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// warnings returns the headers that name each member that failed, and then pass on the members' own Warnings.
func (rs replies[T]) warnings() []string {
	var failures, passed notes
	for _, r := range rs {
		if r.err != nil {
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

// named gives `cluster "a"` or `clusters "a", "b"`.
func named(clusters []string) string {
	var quoted []string
	for _, name := range clusters {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(quoted) == 1 {
		return "cluster " + quoted[0]
	}
	return "clusters " + strings.Join(quoted, ", ")
}

func statusOf(err error) *apierrors.StatusError {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status
	}
	return answer.NewStatus(http.StatusServiceUnavailable, err.Error())
}

func isExpired(err error) bool { return kube.Code(err) == http.StatusGone }
