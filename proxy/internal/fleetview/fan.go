package fleetview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// defaultPatience is how long the members that have answered wait for the others.
	defaultPatience = 10 * time.Second
	// briefPatience is for discovery, of which a client reads several documents before it does anything else.
	briefPatience = 5 * time.Second
	// downPatience is for a member that is known to be down. Its cache may still answer.
	downPatience = time.Second
	// maxPatience is the API server's own limit on a request.
	maxPatience = time.Minute
)

// patienceFor leaves a quarter of a consumer's timeout, if it has one, for sending the answer.
func patienceFor(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return defaultPatience
	}
	return min(timeout/4*3, maxPatience)
}

// call is what differs between the requests that the members get.
type call struct {
	values url.Values
	accept string
	// body makes the request a POST of JSON.
	body []byte
}

// fan makes one consumer's requests to the members. It owns their goroutines, and the memory of their answers.
type fan struct {
	request  Request
	ctx      context.Context
	cancel   context.CancelFunc
	tasks    sync.WaitGroup
	memory   *budget.Hold
	panicked func(cluster string, cause any)
}

func newFan(s *Server, r Request) *fan {
	f := &fan{request: r, memory: s.opts.Memory.NewHold(), panicked: s.opts.Panicked}
	f.ctx, f.cancel = context.WithCancel(r.Context())
	return f
}

func (f *fan) close() {
	f.cancel()
	f.tasks.Wait()
	f.memory.Close()
}

// open returns a member's answer, whose body the caller must close. Any but a 2xx is an *apierrors.StatusError.
func (f *fan) open(ctx context.Context, m Member, c call) (*http.Response, error) {
	path, _ := url.PathUnescape(f.request.Path) // the plan has checked it
	r := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: path, RawPath: f.request.Path, RawQuery: c.values.Encode()},
		Proto: f.request.Proto, ProtoMajor: f.request.ProtoMajor, ProtoMinor: f.request.ProtoMinor,
		Header: f.request.Identity.Clone(), Body: http.NoBody, Host: f.request.Host, RemoteAddr: f.request.RemoteAddr,
	}
	if c.accept != "" {
		r.Header.Set("Accept", c.accept)
	}
	if c.body != nil {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/json")
		kube.SetBody(r, c.body)
	}
	return kube.Client{Transport: inProcess{m.Handler, &f.tasks}}.Do(r.WithContext(ctx))
}

// read returns a member's whole answer.
func (f *fan) read(ctx context.Context, m Member, c call) ([]byte, http.Header, error) {
	response, err := f.open(ctx, m, c)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	document, err := io.ReadAll(&meter{body: response.Body, memory: f.memory})
	return document, response.Header, err
}

// ask is a question to one member. The header is that of the member's answer.
type ask[T any] func(context.Context, Member) (T, http.Header, error)

// gather asks all members at once, and gives up on those that take too long. The context of one that has
// answered lasts until its reply is released, or the fan is closed.
func gather[T any](f *fan, patience time.Duration, question ask[T]) replies[T] {
	all := make(replies[T], len(f.request.Members))
	var asking sync.WaitGroup
	for i, m := range f.request.Members {
		asking.Go(func() { all[i] = askOne(f, m, patience, question) })
	}
	asking.Wait()
	return all
}

func askOne[T any](f *fan, m Member, patience time.Duration, question ask[T]) (r reply[T]) {
	if m.State() == status.ClusterDown {
		patience = min(patience, downPatience)
	}
	ctx, cancel := context.WithCancelCause(f.ctx)
	timer := time.AfterFunc(patience, func() { cancel(fmt.Errorf("it did not answer within %s", patience)) })
	defer timer.Stop()
	r.Member, r.release = m, func() { cancel(nil) }
	defer f.contain(m, &r.err)
	r.value, r.header, r.err = question(ctx, m)
	if r.err != nil && ctx.Err() != nil {
		r.err = context.Cause(ctx)
	}
	return r
}

// contain must be deferred. It makes a panic over one member's answer that member's failure.
func (f *fan) contain(m Member, err *error) {
	if cause := recover(); cause != nil {
		f.panicked(m.Name, cause)
		*err = errors.New("watchproxy failed on its answer; its log has the details")
	}
}
