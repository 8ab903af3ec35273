package multicluster

import (
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// merger turns the members' updates into one consumer's events, and knows how far those have got in each member.
// One goroutine uses it.
type merger struct {
	members   []Member
	bookmarks bool
	// pending is what the consumer has yet to be given.
	pending []step
	// given are the channels of the steps that have gone into the last batch.
	given []chan struct{}

	at positions
	// failures has why each member is not connected.
	failures map[string]error
	// typ is that of the bookmarks. It is nil until a member has shown it.
	typ   *wire.Type
	table *wire.JoinedTable
	// canResume is set once the consumer may hold a version to resume from.
	canResume bool
	// moved and toldMissing say whether the last bookmark still holds.
	moved       bool
	toldMissing []string
}

// step is an event, or else something to do between two.
type step struct {
	wire.Event
	// from is set for a member's object, which is qualified only when its turn comes.
	from *listing
	// newColumns begins a batch, since only the first event of one has a Table's columns.
	newColumns bool
	free       func()
	// sent is to be closed once all before it has been.
	sent chan struct{}
}

func newMerger(members []Member, at positions, bookmarks bool) *merger {
	return &merger{
		members: members, bookmarks: bookmarks, at: at, failures: map[string]error{},
		table: wire.NewJoinedTable(clusterColumn), canResume: len(at) > 0,
	}
}

// fill moves pending events to a batch, and reports whether it has moved them all.
func (m *merger) fill(batch *wire.Batch) bool {
	for ; len(m.pending) > 0; m.pending[0], m.pending = (step{}), m.pending[1:] {
		switch next := m.pending[0]; {
		case batch.Full(), next.newColumns && batch.Len() > 0:
			return false
		case next.newColumns:
			*batch = wire.Batch{}
		case next.free != nil:
			next.free()
		case next.sent != nil:
			m.given = append(m.given, next.sent)
		case next.from == nil:
			batch.Add(next.Type, next.Object, time.Time{})
		case next.Object.Type().Shape == wire.Table:
			batch.Add(next.Type, m.table.Row(next.from.item(next.Object), next.from.qualifier.Value), time.Time{})
		default:
			batch.Add(next.Type, next.from.item(next.Object), time.Time{})
		}
	}
	return true
}

// noteSent lets the members read on whose events were in the last batch.
func (m *merger) noteSent() {
	for _, sent := range m.given {
		close(sent)
	}
	m.given = nil
}

// begin takes in the state of the members that have connected in time, in order of name.
func (m *merger) begin(first replies[connection], options *query.Options) error {
	for _, r := range first {
		m.failures[r.Name] = r.err
		if state := r.value.state; state != nil {
			m.learn(state.Type) // all of a Table's columns, before its first row
			if !options.WantsState() && !options.Resumes() {
				state.Items = nil
			}
		}
	}
	for _, r := range first.answered() {
		if err := m.apply(update{member: r.Member, state: r.value.state}); err != nil {
			return err
		}
	}
	if options.SendInitialEvents != nil && *options.SendInitialEvents {
		m.mark(true)
	}
	return nil
}

// apply takes in an update. An error ends the watch.
func (m *merger) apply(u update) error {
	m.failures[u.member.Name] = u.err
	switch {
	case isExpired(u.err):
		return expiredIn(u.member, u.err)
	case u.err != nil:
		if !slices.ContainsFunc(m.members, func(member Member) bool { return m.failures[member.Name] == nil }) {
			// As when the proxy shuts down, or the token is revoked. The next request is told why.
			return errEnd
		}
	case u.state != nil:
		return m.admit(u.member, u.state)
	case u.event.Object != nil:
		m.learn(u.event.Object.Type())
		if u.event.Type != watch.Bookmark {
			m.pending = append(m.pending, step{Event: u.event, from: u.from})
		}
		if u.sent != nil {
			m.pending = append(m.pending, step{sent: u.sent})
		}
		m.at[u.member.Name], m.moved = u.position, true
	}
	return nil
}

// admit sends the objects of a member of which the consumer has none.
//
// A consumer that then resumed from an earlier version would be taken to have none still, and never be told
// of those that have gone. So that version is first replaced by one that gets 410, which takes a bookmark.
func (m *merger) admit(member Member, state *listing) error {
	m.learn(state.Type)
	if m.canResume && !m.bookmarks {
		return expired(named([]string{member.Name}), "was left out, and answers now")
	}
	if m.canResume {
		m.at[member.Name] = ""
		m.mark(false)
	}
	for _, o := range state.Items {
		m.pending = append(m.pending, step{Event: wire.Event{Type: watch.Added, Object: o}, from: state})
	}
	state.Items, m.pending = nil, append(m.pending, step{free: state.free})
	m.at[member.Name], m.moved = state.ResourceVersion, true
	if m.canResume {
		m.mark(false)
	}
	return nil
}

// learn takes the type of bookmarks, and a Table's columns, from a member's type, which may be nil.
func (m *merger) learn(t *wire.Type) {
	switch {
	case t == nil:
	case t.Shape == wire.Table:
		m.table.Include(t)
		if m.typ != m.table.Type() {
			m.typ, m.pending = m.table.Type(), append(m.pending, step{newColumns: true})
		}
	case m.typ == nil || m.typ.KindIsGuess():
		m.typ = t
	}
}

// missing names the members that the watch may not be hearing from. A member's own watch stays open through
// a short outage, and while its cluster is degraded by the loss of etcd.
func (m *merger) missing() []string {
	var names []string
	for _, member := range m.members {
		state := member.State()
		if isMissing(m.failures[member.Name]) || state == status.ClusterDown || state == status.ClusterDegraded {
			names = append(names, member.Name)
		}
	}
	return names
}

func (m *merger) markIfChanged() {
	if m.bookmarks && (m.moved || !slices.Equal(m.missing(), m.toldMissing)) {
		m.mark(false)
	}
}

// mark adds a bookmark, if the consumer takes them.
func (m *merger) mark(endsInitialEvents bool) {
	if bookmark := m.bookmark(endsInitialEvents); bookmark != nil {
		m.pending = append(m.pending, step{Event: wire.Event{Type: watch.Bookmark, Object: bookmark}})
	}
}

func (m *merger) bookmark(endsInitialEvents bool) *wire.Object {
	if !m.bookmarks || m.typ == nil {
		return nil
	}
	m.canResume, m.moved, m.toldMissing = true, false, m.missing()
	bookmark := m.typ.Bookmark(m.at.String(), endsInitialEvents)
	if len(m.toldMissing) > 0 {
		names, _ := json.Marshal(m.toldMissing) // strings always encode
		bookmark = bookmark.Annotated(missingAnnotation, string(names))
	}
	return bookmark
}
