package cache

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// item is an object of the model. Its one label is "colour".
type item struct {
	name, uid, colour string
	version           uint64
}

func (it item) json(head string) string {
	return fmt.Sprintf(`{%s"metadata":{"name":%q,"namespace":"ns","uid":%q,"resourceVersion":"%d","labels":{"colour":%q}}}`,
		head, it.name, it.uid, it.version, it.colour)
}

func (it item) matches(selector string) bool {
	return it.name != "" && (selector == "" || selector == "colour="+it.colour)
}

// write is one step of the model's history. A zero item is none.
type write struct {
	version       uint64
	before, after item
}

// model is a cluster with one resource, as simple as can be, and the judge of the simulation.
type model struct {
	resource string

	mu      sync.Mutex
	version uint64
	// expired is the oldest version that can still be watched from.
	expired uint64
	writes  []write
	uids    int
	// deletions counts those of each version. A replica that has missed a rewind still has the ones that it undid.
	deletions map[uint64]int
	// bookmarks counts the times that open watches were told to send one.
	bookmarks int
	// recreated is the version at which the workspace was made again.
	recreated uint64
	changed   chan struct{}
}

func newModel(resource string) *model {
	return &model{resource: resource, version: 10, deletions: map[uint64]int{}, changed: make(chan struct{})}
}

// update changes the model, and wakes its watches.
func (m *model) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *model) stateLocked(version uint64, selector string) map[string]item {
	state := map[string]item{}
	for _, w := range m.writes {
		if w.version > version {
			break
		}
		if delete(state, w.before.name); w.after.matches(selector) {
			state[w.after.name] = w.after
		}
	}
	return state
}

func (m *model) state(version uint64, selector string) map[string]item {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stateLocked(version, selector)
}

func (m *model) current() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.version
}

func (m *model) isShared(version uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.deletions[version] > 1
}

// isAway reports whether an object is out of a selector at a version, and enters it again later.
func (m *model) isAway(it item, version uint64, selector string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, selected := m.stateLocked(version, selector)[it.name]
	return !selected && slices.ContainsFunc(m.writes, func(w write) bool {
		return w.version > version && w.after.uid == it.uid && w.after.matches(selector)
	})
}

func (m *model) put(name, colour string) {
	m.update(func() {
		before := m.stateLocked(m.version, "")[name]
		m.version++
		after := item{name, before.uid, colour, m.version}
		if after.uid == "" {
			m.uids++
			after.uid = "uid-" + strconv.Itoa(m.uids)
		}
		m.writes = append(m.writes, write{m.version, before, after})
	})
}

// remove deletes objects at one version, as etcd does with those whose lease runs out.
func (m *model) remove(names ...string) {
	m.update(func() {
		state := m.stateLocked(m.version, "")
		m.version++
		for _, name := range names {
			if before, ok := state[name]; ok {
				m.writes = append(m.writes, write{version: m.version, before: before})
				m.deletions[m.version]++
				delete(state, name)
			}
		}
	})
}

// recreate does what kcp does to a workspace that is deleted and made again: open watches hear of nothing new but bookmarks.
func (m *model) recreate() {
	for name := range m.state(m.current(), "") {
		m.remove(name)
	}
	m.update(func() {
		m.version++
		m.recreated = m.version
	})
}

// link is one party's way to the model.
type link struct {
	*model
	// These are guarded by the model's lock.
	down bool
	// starting is a kcp that isn't ready, and finds nothing in any workspace.
	starting bool
	// cuts counts the times that the open watches were cut.
	cuts int
	// allowance, if it isn't negative, is the number of events that pass before the link goes down.
	allowance int
}

var errLinkDown = errors.New("the link is down")

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return nil, errLinkDown
	}
	values := r.URL.Query()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	var body string
	switch {
	case r.URL.Path == "/api/v1":
		body = fmt.Sprintf(`{"resources":[{"name":%q,"kind":"Thing","namespaced":true,"verbs":["list","watch"]}]}`, l.resource)
	case l.starting && r.URL.Path == "/readyz":
		response.StatusCode = http.StatusInternalServerError
	case values.Has("watch"):
		response.Body = l.watchLocked(r.Context(), values)
		return response, nil
	default:
		if l.starting {
			values.Set("labelSelector", "nothing")
		}
		response.StatusCode, body = l.listLocked(values)
	}
	response.Body = io.NopCloser(strings.NewReader(body))
	return response, nil
}

const (
	typeHead    = `"kind":"Thing","apiVersion":"v1",`
	statusGone  = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`
	modelPageAt = 3
)

func (m *model) listLocked(values url.Values) (code int, body string) {
	token := continueToken{Format: tokenFormat, Version: int64(m.version)}
	if raw, _ := base64.RawURLEncoding.DecodeString(values.Get("continue")); len(raw) > 0 {
		_ = json.Unmarshal(raw, &token)
	} else if values.Get("resourceVersionMatch") == "Exact" {
		token.Version, _ = strconv.ParseInt(values.Get("resourceVersion"), 10, 64)
	}
	if version := uint64(token.Version); version < m.expired || version > m.version {
		return http.StatusGone, statusGone
	}
	state := m.stateLocked(uint64(token.Version), values.Get("labelSelector"))
	var items []string
	var next string
	for _, name := range slices.Sorted(maps.Keys(state)) {
		if "ns/"+name < token.Start {
			continue
		}
		// Short pages, so that faults fall between them.
		if len(items) == modelPageAt && values.Has("limit") {
			raw, _ := json.Marshal(continueToken{Format: tokenFormat, Version: token.Version, Start: "ns/" + name})
			next = base64.RawURLEncoding.EncodeToString(raw)
			break
		}
		items = append(items, state[name].json(""))
	}
	return http.StatusOK, fmt.Sprintf(`{"kind":"ThingList","apiVersion":"v1","metadata":{"resourceVersion":"%d","continue":%q},"items":[%s]}`,
		token.Version, next, strings.Join(items, ","))
}

// modelWatch is the body of a watch. Like the real server, it accepts a version from the future and stays silent.
type modelWatch struct {
	link            *link
	ctx             context.Context
	deadline        <-chan time.Time
	selector        string
	from, opened    uint64
	next            int
	cuts, bookmarks int
	pending         bytes.Buffer
	over            bool
}

func (l *link) watchLocked(ctx context.Context, values url.Values) io.ReadCloser {
	seconds, _ := strconv.Atoi(values.Get("timeoutSeconds"))
	w := &modelWatch{
		link: l, ctx: ctx, deadline: time.After(time.Duration(seconds) * time.Second),
		selector: values.Get("labelSelector"), opened: l.version, cuts: l.cuts, bookmarks: l.bookmarks,
	}
	if w.from, _ = strconv.ParseUint(values.Get("resourceVersion"), 10, 64); w.from < l.expired {
		w.send("ERROR", statusGone)
		w.over = true
	}
	return io.NopCloser(w)
}

func (w *modelWatch) send(eventType, object string) {
	fmt.Fprintf(&w.pending, `{"type":%q,"object":%s}`+"\n", eventType, object)
}

func (w *modelWatch) Read(p []byte) (int, error) {
	for w.pending.Len() == 0 {
		if w.over {
			return 0, io.EOF
		}
		changed, err := w.produce()
		if err != nil {
			return 0, err
		}
		if w.pending.Len() > 0 {
			break
		}
		select {
		case <-changed:
		case <-w.deadline:
			w.over = true
		case <-w.ctx.Done():
			return 0, w.ctx.Err()
		}
	}
	return w.pending.Read(p)
}

// produce sends the next event, if there is one.
func (w *modelWatch) produce() (changed <-chan struct{}, err error) {
	l := w.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.allowance == 0 {
		l.down, l.allowance = true, -1
		l.cuts++
	}
	if l.down || l.cuts != w.cuts {
		return nil, errLinkDown
	}
	for ; w.next < len(l.writes) && w.pending.Len() == 0; w.next++ {
		step := l.writes[w.next]
		before, after := step.before.matches(w.selector), step.after.matches(w.selector)
		switch step.before.version = step.version; {
		case step.version <= w.from || !before && !after, w.opened < l.recreated && l.recreated < step.version:
			continue
		case !after:
			w.send("DELETED", step.before.json(typeHead))
		case before:
			w.send("MODIFIED", step.after.json(typeHead))
		default:
			w.send("ADDED", step.after.json(typeHead))
		}
		l.allowance--
	}
	if w.pending.Len() == 0 && w.bookmarks != l.bookmarks && l.resource != "events" {
		w.bookmarks = l.bookmarks
		w.send("BOOKMARK", fmt.Sprintf(`{%s"metadata":{"resourceVersion":"%d"}}`, typeHead, l.version))
	}
	return l.changed, nil
}
