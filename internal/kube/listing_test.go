package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/wire"
)

type answering func(*http.Request) io.Reader

func (f answering) RoundTrip(r *http.Request) (*http.Response, error) {
	response := kubetest.Response(http.StatusOK, "")
	response.Body = io.NopCloser(f(r))
	return response, nil
}

func (f answering) client() *CollectionClient {
	return Server{SilenceTimeout: 10 * time.Second}.Client(f, apipath.Collection{}, "")
}

func pageOf(version, next, names string) string {
	var items []string
	for _, name := range strings.Fields(names) {
		items = append(items, fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
	}
	return fmt.Sprintf(`{"kind":"AList","apiVersion":"v1","metadata":{"resourceVersion":%q,"continue":%q},"items":[%s]}`,
		version, next, strings.Join(items, ","))
}

// trickle gives a space every second.
type trickle struct{ ctx context.Context }

func (r trickle) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return copy(p, " "), r.ctx.Err()
}

func TestAListThatWouldNeverEndIsAFault(t *testing.T) {
	for want, answer := range map[error]func(*http.Request, int) io.Reader{
		errCircle: func(_ *http.Request, n int) io.Reader {
			return strings.NewReader(pageOf("1", fmt.Sprint(n%3), fmt.Sprint(n)))
		},
		errIdlePages: func(_ *http.Request, n int) io.Reader { return strings.NewReader(pageOf("1", fmt.Sprint(n), "same")) },
		errTrickle:   func(r *http.Request, _ int) io.Reader { return trickle{r.Context()} },
	} {
		synctest.Test(t, func(t *testing.T) {
			pages := 0
			client := answering(func(r *http.Request) io.Reader {
				pages++
				return answer(r, pages)
			}).client()
			_, err := client.List(t.Context(), nil, func(_ bool, o *wire.Object) (*wire.Object, error) { return o, nil })
			if !errors.Is(err, want) || !errors.Is(err, wire.ErrMalformed) {
				t.Errorf("got %v after %d pages, want %v", err, pages, want)
			}
		})
	}
	if err := (&progress{pages: maxPages - 1}).notePage(t.Context(), "next"); !errors.Is(err, errTooManyPages) {
		t.Errorf("at the limit of pages: got %v", err)
	}
}

func TestEndlessEmptyPagesAreAskedForSlowly(t *testing.T) {
	admit := func(*wire.Object) error { return nil }
	for name, list := range map[string]func(context.Context, *CollectionClient) error{
		"whole": func(ctx context.Context, c *CollectionClient) error {
			_, err := c.Each(ctx, nil, admit)
			return err
		},
		"up to a limit": func(ctx context.Context, c *CollectionClient) error {
			_, err := c.ListUpTo(ctx, nil, 10, admit)
			return err
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			pages, began := 0, time.Now()
			err := list(t.Context(), answering(func(*http.Request) io.Reader {
				pages++
				return strings.NewReader(pageOf("1", fmt.Sprint(pages), ""))
			}).client())
			took := time.Since(began)
			if !errors.Is(err, errIdlePages) || took > 25*time.Second || float64(pages) > 6*took.Seconds() {
				t.Errorf("%s: got %v after %d pages in %s", name, err, pages, took)
			}
		})
	}
}

func TestAListUpToALimitEndsWithThePageThatReachesIt(t *testing.T) {
	pages := map[string]string{"": pageOf("5", "2", "a"), "2": pageOf("5", "3", "b c"), "3": pageOf("5", "", "d")}
	client := answering(func(r *http.Request) io.Reader { return strings.NewReader(pages[r.URL.Query().Get("continue")]) }).client()
	for limit, want := range map[int]string{0: "abcd ", 1: "a 2", 2: "abc 3", 4: "abcd "} {
		got := ""
		list, err := client.ListUpTo(t.Context(), nil, limit, func(*wire.Object) error { return nil })
		if err != nil {
			t.Fatal(err)
		}
		for _, o := range list.Items {
			got += o.Name
		}
		kubetest.Equal(t, fmt.Sprint("up to ", limit), got+" "+list.Continue, want)
	}
}

func TestAPageThatIsCutGoesOnWhereItWasOrFails(t *testing.T) {
	cutAfterB := func() io.Reader {
		return io.MultiReader(strings.NewReader(strings.TrimSuffix(pageOf("5", "", "a b"), "]}")), iotest.ErrReader(io.ErrClosedPipe))
	}
	for want, again := range map[string]io.Reader{
		"abc EOF":                        strings.NewReader(pageOf("5", "", "a b c")),
		"ab " + errOtherPage.Error():     strings.NewReader(pageOf("6", "", "a b c")),
		"ab " + io.ErrClosedPipe.Error(): cutAfterB(),
	} {
		listing, err := answering(func(r *http.Request) io.Reader {
			if r.URL.Query().Get("limit") == "2" { // which this server ignores
				return strings.NewReader(pageOf("5", "", "a b c"))
			}
			if r.URL.Query().Get("resourceVersion") == "5" {
				return again
			}
			return cutAfterB()
		}).client().Open(t.Context(), nil)
		kubetest.Equal(t, "the error", err, nil)
		kubetest.Equal(t, "the list", readResuming(listing), want)
	}
}

func readResuming(listing *Listing) (got string) {
	defer listing.Close()
	for {
		o, err := listing.Next()
		if err == nil {
			got += o.Name
		} else if errors.Is(err, io.EOF) || !listing.Resume(err) {
			return got + " " + err.Error()
		}
	}
}

func TestWhatACutPageHasGivenIsNotReadAgain(t *testing.T) {
	const versionFirst, versionLast = `"metadata":{"resourceVersion":"5"},`, ""
	for _, c := range []struct{ head, askedAt, metadata, want string }{
		{versionFirst, "5", pageOf("5", "after-b", "a b"), "abc EOF at 5"},
		{versionLast, "", pageOf("7", "after-b", "a b"), "abc EOF at 7"},
		{versionLast, "", pageOf("7", "after-b", "aa b"), "ab " + io.ErrClosedPipe.Error() + " at "},
		{versionLast, "", strings.Replace(pageOf("7", "after-b", "a b"), `"a"`, `"a","resourceVersion":"6"`, 1),
			"ab " + io.ErrClosedPipe.Error() + " at "},
	} {
		wholePages := 0
		listing, err := answering(func(r *http.Request) io.Reader {
			switch query := r.URL.Query(); {
			case query.Get("continue") == "after-b":
				return strings.NewReader(pageOf("8", "", "c"))
			case query.Get("limit") == "2" && query.Get("resourceVersion") == c.askedAt &&
				strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList"):
				return strings.NewReader(c.metadata)
			}
			wholePages++
			start := `{"kind":"AList","apiVersion":"v1",` + c.head + `"items":[{"metadata":{"name":"a"}},{"metadata":{"name":"b"}}`
			return io.MultiReader(strings.NewReader(start), iotest.ErrReader(io.ErrClosedPipe))
		}).client().Open(t.Context(), nil)
		kubetest.Equal(t, "the error", err, nil)
		got := readResuming(listing)
		kubetest.Equal(t, "the list", got+" at "+listing.ResourceVersion, c.want)
		kubetest.Equal(t, "the reads of the first page", wholePages, 1)
	}
}
