package differential_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/test/bed"
)

type transport string

const (
	http2     transport = "HTTP/2"
	http1     transport = "HTTP/1.1"
	webSocket transport = "WebSocket"
)

// event is one frame of a watch, in any format.
type event struct {
	kind    string
	version uint64
	frame   []byte
}

func (e event) String() string { return fmt.Sprintf("%s@%d", e.kind, e.version) }

func (e event) closesInitialEvents() bool {
	return e.kind == bed.Bookmark && bytes.Contains(e.frame, []byte(metav1.InitialEventsAnnotationKey))
}

// stream is an open watch, or the refusal of one.
type stream struct {
	*bed.Response
	what string
	// read returns the next frame, and whether it is protobuf.
	read  func() (frame []byte, binary bool, err error)
	close func()
}

func (s side) watch(t *testing.T, over transport, f format, path string) *stream {
	t.Helper()
	path = query(path, "watch=true")
	what := fmt.Sprintf("%s %s %s", over, f.name, path)
	if over == webSocket {
		header := http.Header{"Authorization": {"Bearer " + bed.Admin.Token}, "Accept": {f.accept}, "Origin": {s.endpoint.URL}}
		_, opened := s.dial(t, path, header)
		opened.what = what
		return opened
	}
	client := s.For(t).With("Accept", f.accept)
	if over == http1 {
		client = client.Over(bed.HTTP1)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(bed.Patience, cancel).Stop()
	response, err := client.Open(ctx, http.MethodGet, path, nil)
	bed.Check(t, err)
	opened := &stream{Response: head(t, response), what: what, close: cancel}
	body := bufio.NewReader(response.Body)
	opened.read = func() ([]byte, bool, error) {
		if !isProtobuf(opened.Response) {
			line, err := body.ReadBytes('\n')
			return line, false, err
		}
		var length uint32
		if err := binary.Read(body, binary.BigEndian, &length); err != nil {
			return nil, true, err
		}
		frame := make([]byte, length)
		_, err := io.ReadFull(body, frame)
		return frame, true, err
	}
	return opened
}

// head has the body too, if the watch was refused.
func head(t *testing.T, response *http.Response) *bed.Response {
	t.Helper()
	answer := &bed.Response{Code: response.StatusCode, Header: response.Header}
	if answer.Code > http.StatusOK {
		var err error
		answer.Body, err = io.ReadAll(response.Body)
		bed.Check(t, err)
	}
	return answer
}

// dial returns no connection if the handshake is refused.
func (s side) dial(t *testing.T, path string, header http.Header) (*websocket.Conn, *stream) {
	t.Helper()
	dialer := websocket.Dialer{TLSClientConfig: s.endpoint.TLS(t, bed.Anonymous), HandshakeTimeout: bed.Patience}
	conn, response, err := dialer.DialContext(t.Context(), "wss://"+s.endpoint.Address()+path, header)
	if response == nil {
		t.Fatalf("%s: %v", path, err)
	}
	opened := &stream{Response: head(t, response), what: path, close: func() {}}
	if conn != nil {
		opened.close = func() { conn.Close() }
		t.Cleanup(opened.close)
		opened.read = func() ([]byte, bool, error) {
			messageType, frame, err := conn.ReadMessage()
			return frame, messageType == websocket.BinaryMessage, err
		}
	}
	return conn, opened
}

func stringAfter(frame []byte, key string) string {
	_, rest, _ := bytes.Cut(frame, []byte(`"`+key+`":"`))
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

// poll returns the next event, or why there is none.
func (s *stream) poll(t *testing.T) (event, error) {
	t.Helper()
	if s.Code > http.StatusOK {
		t.Fatalf("%s: refused with %d %s", s.what, s.Code, s.Body)
	}
	defer time.AfterFunc(bed.Patience, s.close).Stop()
	frame, isBinary, err := s.read()
	if err != nil {
		return event{}, err
	}
	e, version := event{kind: stringAfter(frame, "type"), frame: frame}, stringAfter(frame, "resourceVersion")
	if isBinary {
		var outer metav1.WatchEvent
		var object metav1.PartialObjectMetadata
		bed.Check(t, outer.Unmarshal(frame))
		if e.kind = outer.Type; e.kind != bed.Error {
			bed.Check(t, object.Unmarshal(unwrap(t, outer.Object.Raw).Raw))
		}
		version = object.ResourceVersion
	}
	if e.kind != bed.Error {
		e.version = number(t, version)
	}
	return e, nil
}

func (s *stream) next(t *testing.T) event {
	t.Helper()
	e, err := s.poll(t)
	if err != nil {
		t.Fatalf("%s: %v", s.what, err)
	}
	return e
}

// until returns the events up to the change with a version, bookmarks included.
func (s *stream) until(t *testing.T, last string) (events []event) {
	t.Helper()
	for {
		e := s.next(t)
		if e.kind == bed.Error {
			t.Fatalf("%s: after %v came %q", s.what, events, e.frame)
		}
		if events = append(events, e); e.kind != bed.Bookmark && e.version >= number(t, last) {
			return events
		}
	}
}

// pair is one watch, opened on both sides.
type pair struct {
	got, want *stream
	// state is the cluster's version when they were opened, if they begin with the objects that exist.
	state uint64
}

// watchBoth opens a watch on both sides. now is the version of the collection's last write, and there is none meanwhile.
func watchBoth(t *testing.T, proxied, direct side, over transport, f format, path, parameters, now string) pair {
	t.Helper()
	p := pair{got: proxied.watch(t, over, f, query(path, parameters))}
	hasVersion := strings.Contains(parameters, "resourceVersion=") && !strings.Contains(parameters, "resourceVersion=0")
	wantsState := strings.Contains(parameters, streaming) || !hasVersion && !strings.Contains(parameters, changesOnly)
	if wantsState {
		p.state = number(t, now)
	}
	// An old server refuses what the proxy serves for it, so it is asked for the same in its own words.
	if oldServer && strings.Contains(parameters, "sendInitialEvents") {
		if parameters = ""; !wantsState {
			parameters = "resourceVersion=" + now
		}
	}
	p.want = direct.watch(t, over, f, query(path, parameters))
	return p
}

// expectSame reads both watches up to the change with a version, which both must get, and compares their bytes.
func (p pair) expectSame(t *testing.T, last string) {
	t.Helper()
	defer p.got.close()
	defer p.want.close()
	what := p.got.what
	if p.want.Code > http.StatusOK {
		expectSameAnswer(t, what, p.got.Response, p.want.Response)
		return
	}
	if !expectSameHead(t, what, p.got.Response, p.want.Response) {
		return
	}
	got, want := p.got.until(t, last), p.want.until(t, last)
	p.expectBookmarks(t, got)
	gotColumns, wantColumns := takeColumns(got), takeColumns(want)
	expectSameBytes(t, what+": the columns", gotColumns[0], wantColumns[0])
	if slices.ContainsFunc(gotColumns[1:], func(columns []byte) bool { return len(columns) > len("null") }) {
		t.Errorf("%s: the columns came twice", what)
	}

	got, want = p.changes(got), p.changes(want)
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s, answered as %s:\n proxy: %v\ndirect: %v", what, origin(p.got.Response), got, want)
		return
	}
	for i := range got {
		expectSameBytes(t, fmt.Sprintf("%s: %s", what, got[i]), withoutAge(got[i].frame), withoutAge(want[i].frame))
	}
}

func (p pair) expectBookmarks(t *testing.T, events []event) {
	t.Helper()
	first := slices.IndexFunc(events, func(e event) bool { return e.kind == bed.Bookmark })
	if first >= 0 && !strings.Contains(p.got.what, "allowWatchBookmarks=true") {
		t.Errorf("%s: a bookmark came unasked: %v", p.got.what, events)
	}
	if strings.Contains(p.got.what, streaming) {
		initial := slices.IndexFunc(events, func(e event) bool { return e.kind != bed.Added || e.version > p.state })
		if first != initial || !events[first].closesInitialEvents() || events[first].version < p.state {
			t.Errorf("%s: no closing bookmark follows the state at %d: %v", p.got.what, p.state, events)
		}
	}
}

// changes drops the bookmarks, and sorts the initial events, whose order no server promises.
func (p pair) changes(events []event) []event {
	events = slices.DeleteFunc(events, func(e event) bool { return e.kind == bed.Bookmark })
	initial := slices.IndexFunc(events, func(e event) bool { return e.version > p.state })
	slices.SortFunc(events[:max(initial, 0)], func(a, b event) int { return cmp.Compare(a.version, b.version) })
	return events
}

// takeColumns takes the column definitions out of Table events, and returns those of each.
func takeColumns(events []event) (columns [][]byte) {
	for i, e := range events {
		before, rest, _ := bytes.Cut(e.frame, []byte(`"columnDefinitions":`))
		definitions, rows, _ := bytes.Cut(rest, []byte(`,"rows":`))
		events[i].frame, columns = slices.Concat(before, rows), append(columns, definitions)
	}
	return columns
}
