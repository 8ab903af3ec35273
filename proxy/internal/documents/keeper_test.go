package documents

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
)

var errDown = errors.New("connection refused")

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func reply(code int, body io.Reader) roundTripFunc {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(body)}, nil
	}
}

func serve(body string) roundTripFunc { return reply(http.StatusOK, strings.NewReader(body)) }

func refuse(code int) roundTripFunc { return reply(code, strings.NewReader(`{"kind":"Status"}`)) }

func fail(*http.Request) (*http.Response, error) { return nil, errDown }

// lab is a keeper whose cluster a test plays, request by request.
type lab struct {
	*Keeper
	t        *testing.T
	starting error
	isStale  bool
}

func newLab(t *testing.T) *lab {
	l := &lab{t: t}
	l.Keeper = NewKeeper(Options{
		Store: NewStore(budget.New(1<<30, 0)), IsStale: func() bool { return l.isStale },
		Starting: func(context.Context) error { return l.starting },
	})
	return l
}

// ask returns the body of a 200, another code, or "error".
func (l *lab) ask(consumer, path string, cluster roundTripFunc) string {
	request := httptest.NewRequestWithContext(l.t.Context(), "GET", path, nil)
	response, err := l.Wrap(consumer, cluster).RoundTrip(request)
	if err != nil {
		return "error"
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "error"
	}
	return string(body)
}

func (l *lab) expect(what, got, want string) {
	l.t.Helper()
	if got != want {
		l.t.Errorf("%s: got %.80q, want %.80q", what, got, want)
	}
}

func TestInAnOutageEachConsumerGetsItsOwnLastDocumentOfThatClusterUntilMaxStaleness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLab(t)
		l.ask("alice", "/apis", serve("for alice"))
		l.ask("bob", "/apis", serve("for bob"))
		l.ask("alice", "/metrics", serve("no document"))
		l.expect("bob, behind a gateway", l.ask("bob", "/apis", reply(502, http.NoBody)), "for bob")
		l.expect("alice", l.ask("alice", "/apis", fail), "for alice")
		l.expect("a stranger", l.ask("eve", "/apis", fail), "error")
		l.expect("another path", l.ask("alice", "/metrics", fail), "error")

		other := newLab(t)
		other.Store = l.Store
		l.expect("another cluster", other.ask("alice", "/apis", fail), "error")
		l.isStale = true
		l.expect("past the limit", l.ask("alice", "/apis", fail), "error")
	})
}

func TestWhatAClusterThatIsUpSaysStandsAndAnOutageDoesNotUndoIt(t *testing.T) {
	l := newLab(t)
	for _, path := range []string{"/version", "/api", "/apis"} {
		l.ask("alice", path, serve("kept"))
	}
	l.expect("a broken aggregated API", l.ask("alice", "/apis", refuse(503)), "503")
	l.expect("a refusal", l.ask("alice", "/apis", refuse(403)), "403")
	l.expect("the refused document", l.ask("alice", "/apis", fail), "error")
	l.expect("another document", l.ask("alice", "/api", fail), "kept")
	l.expect("a dead token", l.ask("alice", "/api", refuse(401)), "401")
	l.expect("any document of its", l.ask("alice", "/version", fail), "error")
}

func TestAClusterThatHangsOrIsStartingCostsAKeptDocumentNothingButAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLab(t)
		l.ask("alice", "/apis", serve("old"))
		l.starting = errDown
		start := time.Now()
		l.expect("a hang", l.ask("alice", "/apis", func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, errDown
		}), "old")
		l.expect("its wait", time.Since(start).String(), outageTimeout.String())
		l.expect("a refusal", l.ask("alice", "/apis", refuse(403)), "old")
		cut := io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(errDown))
		l.expect("a cut", l.ask("alice", "/apis", reply(http.StatusOK, cut)), "old")
		l.expect("an answer", l.ask("alice", "/apis", serve("new")), "new")
	})
}

func TestTheStoreHoldsEqualDocumentsOnceAndStaysWithinItsBounds(t *testing.T) {
	l := newLab(t)
	for i := range 100 {
		l.ask(fmt.Sprint(i), "/version", serve("same"))
	}
	l.expect("documents for a hundred consumers", fmt.Sprint(l.Store.documents.Len()), "1")

	huge := strings.Repeat("x", maxDocumentBytes+1)
	l.expect("a document that is too large", l.ask("0", "/version", serve(huge)), huge)
	l.expect("its predecessor", l.ask("0", "/version", fail), "error")

	large := make([]byte, maxDocumentBytes)
	for i := range maxReceipts + 10 {
		d := &document{digest: hash{byte(i % 8)}, body: large}
		l.Store.give(hash{byte(i % 100)}, hash{byte(i), byte(i >> 8), byte(i >> 16)}, d)
	}
	if s := l.Store; s.bytes > maxBytes || s.receipts > maxReceipts || s.latest.Len() > maxVariants {
		t.Errorf("it holds %d bytes, %d receipts and %d variants", s.bytes, s.receipts, s.latest.Len())
	}
}
