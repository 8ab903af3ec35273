package multicluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/fair/fairtest"
	"github.com/watchproxy/watchproxy/status"
)

const things, someThings = "/api/v1/things", things + "?allowPartial=true"

// fake is a cluster with one resource. Its versions count its events.
type fake struct {
	name string

	mu     sync.Mutex
	events []event
	// changed is closed at each event, and cut at each fault.
	changed, cut chan struct{}
	fault        http.HandlerFunc
	state        status.ClusterState
}

type event struct {
	Type   string `json:"type"`
	Object object `json:"object"`
}

// object is a thing, a list, a Table or a Status.
type object struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta              `json:"metadata"`
	Items    []object                       `json:"items,omitzero"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions,omitzero"`
	Rows     []metav1.TableRow              `json:"rows,omitzero"`
	Code     int                            `json:"code,omitzero"`
	Message  string                         `json:"message,omitzero"`
}

func (o object) String() string {
	cluster := o.Metadata.Annotations[clusterAnnotation]
	if name, isQualified := strings.CutSuffix(o.Metadata.Name, "@"+cluster); isQualified {
		return cluster + "/" + name
	}
	return "the unqualified " + o.Metadata.Name
}

func (f *fake) emit(eventType, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event{eventType, object{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Thing"},
		Metadata: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(len(f.events) + 1)},
	}})
	close(f.changed)
	f.changed = make(chan struct{})
}

// fail cuts the open watches, and has a handler answer from now on. Nil heals the cluster.
func (f *fake) fail(fault http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.cut)
	f.fault, f.cut = fault, make(chan struct{})
}

func (f *fake) setState(state status.ClusterState) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = state
}

func noTurn(context.Context, int) (release func(), err error) { return func() {}, nil }

func (f *fake) member(reader read.Reader) Member {
	return Member{Name: f.name, Reader: reader, Handler: f, AwaitTurn: noTurn, State: func() status.ClusterState {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.state
	}}
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	events, fault, cut := f.events, f.fault, f.cut
	f.mu.Unlock()
	switch {
	case fault != nil:
		fault(w, r)
	case r.URL.Query().Has("watch"):
		from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
		f.watch(r.Context(), w, from, cut)
	default:
		list := object{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ThingList"}, Items: []object{}}
		list.Metadata.ResourceVersion = strconv.Itoa(len(events))
		last := map[string]int{}
		for i, e := range events {
			last[e.Object.Metadata.Name] = i
		}
		for i, e := range events {
			if last[e.Object.Metadata.Name] == i && (e.Type == "ADDED" || e.Type == "MODIFIED") {
				list.Items = append(list.Items, e.Object)
			}
		}
		_ = json.NewEncoder(w).Encode(list)
	}
}

func (f *fake) watch(ctx context.Context, w http.ResponseWriter, sent int, cut <-chan struct{}) {
	w.WriteHeader(http.StatusOK)
	for {
		f.mu.Lock()
		events, changed, isCut := f.events, f.changed, f.cut != cut
		f.mu.Unlock()
		if isCut {
			panic(http.ErrAbortHandler)
		}
		for ; sent < len(events); sent++ {
			_ = json.NewEncoder(w).Encode(events[sent])
		}
		select {
		case <-changed:
		case <-cut:
		case <-ctx.Done():
			return
		}
	}
}

func refusing(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "because", code) }
}

func saying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// rig is a fleet of the clusters a, b and c, in virtual time. Each begins with one thing, "x".
type rig struct {
	*testing.T
	a, b, c *fake
	server  *Server
	// memory is what the server's lists come from.
	memory *fair.Memory
	header http.Header
	tasks  sync.WaitGroup
	// path is what the watches ask for.
	path string
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		newFake := func(name string) *fake {
			f := &fake{name: name, changed: make(chan struct{}), cut: make(chan struct{}), state: status.ClusterReady}
			f.emit("ADDED", "x")
			return f
		}
		memory := budget.New(4<<20, 0)
		r := &rig{T: t, a: newFake("a"), b: newFake("b"), c: newFake("c"), header: http.Header{}, path: things}
		r.memory = fair.NewMemory(0, memory)
		r.server = New(Options{
			Memory:   fairtest.Holds(r.memory),
			Panicked: func(_ string, cause any) { t.Errorf("a panic: %v", cause) },
		})
		t.Cleanup(func() {
			r.tasks.Wait()
			synctest.Wait()
			if memory.Bytes() != 0 {
				t.Errorf("%d bytes are still charged", memory.Bytes())
			}
		})
		test(r)
	})
}

func (r *rig) failAll(fault http.HandlerFunc) {
	for _, f := range []*fake{r.a, r.b, r.c} {
		f.fail(fault)
	}
}

func (r *rig) open(method, target, body string) *http.Response {
	r.Helper()
	serve := func(writer http.ResponseWriter, in *http.Request) {
		path := in.URL.EscapedPath()
		w := answer.NewWriter(writer, answer.Options{StallTimeout: time.Minute, OnHeader: func(answer.Outcome) {}})
		defer w.Close()
		asked := Request{Request: in, Path: path, Identity: http.Header{}}
		for _, f := range []*fake{r.a, r.b, r.c} {
			asked.Members = append(asked.Members, f.member(overHTTP{r.server, &asked, inProcess{f, &r.tasks}}))
		}
		r.server.Serve(w, &asked, func(reader read.Reader, q read.Request) { serveRead(w, in, reader, q) })
	}
	request, err := http.NewRequestWithContext(r.Context(), method, target, strings.NewReader(body))
	if err != nil {
		r.Fatal(err)
	}
	request.Header = r.header
	response, err := inProcess{http.HandlerFunc(serve), &r.tasks}.RoundTrip(request)
	if err != nil {
		r.Fatal(err)
	}
	return response
}

// result is a whole answer.
type result struct {
	object
	status         int
	body, warnings string
}

func (r *rig) do(method, target, body string) result {
	r.Helper()
	response := r.open(method, target, body)
	raw, err := io.ReadAll(response.Body)
	if err != nil {
		r.Fatal(err)
	}
	got := result{status: response.StatusCode, body: string(raw), warnings: warningsOf(response)}
	_ = json.Unmarshal(raw, &got.object) // some tests read the body themselves
	return got
}

func (r *rig) get(target string) result { return r.do(http.MethodGet, target, "") }

func warningsOf(response *http.Response) string {
	return strings.ReplaceAll(strings.Join(response.Header["Warning"], "\n"), `\"`, `"`)
}

// equal compares a value as it is printed.
func equal[T any](r *rig, got T, want string) {
	r.Helper()
	if fmt.Sprint(got) != want {
		r.Errorf("got  %v\nwant %s", got, want)
	}
}

func (r *rig) contains(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("no %q in %s", part, text)
		}
	}
}

// consumer reads a watch as fast as it comes.
type consumer struct {
	warnings string
	body     io.Closer

	mu     sync.Mutex
	unseen []event
	// bookmarks are all that have come.
	bookmarks []metav1.ObjectMeta
}

func (r *rig) watch(from, parameters string) *consumer {
	r.Helper()
	response := r.open(http.MethodGet, r.path+"?watch=true&resourceVersion="+url.QueryEscape(from)+parameters, "")
	equal(r, response.StatusCode, "200")
	c := &consumer{warnings: warningsOf(response), body: response.Body}
	r.tasks.Go(func() {
		for decoder, over := json.NewDecoder(response.Body), false; !over; {
			var e event
			if err := decoder.Decode(&e); err != nil {
				e.Type, over = err.Error(), true
			}
			c.mu.Lock()
			if e.Type == "BOOKMARK" {
				c.bookmarks = append(c.bookmarks, e.Object.Metadata)
			} else {
				c.unseen = append(c.unseen, e)
			}
			c.mu.Unlock()
		}
	})
	synctest.Wait()
	return c
}

// take lets every retry and bookmark happen, and returns the other events since it was last called.
func (c *consumer) take() []event {
	time.Sleep(2 * time.Minute)
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	events := c.unseen
	c.unseen = nil
	return events
}

func (c *consumer) lastBookmark() metav1.ObjectMeta {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bookmarks[len(c.bookmarks)-1]
}

func (e event) String() string {
	switch {
	case e.Type == "ERROR":
		return fmt.Sprint("ERROR ", e.Object.Code)
	case e.Object.Kind == "":
		return e.Type
	default:
		return e.Type + " " + e.Object.String()
	}
}
