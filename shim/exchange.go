package shim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

type transport struct {
	shim     *Shim
	consumer http.RoundTripper
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	prefix, path := apipath.SplitPrefix(req.URL.EscapedPath())
	ep := t.shim.route(path)
	if req.Method != http.MethodGet || ep.fill == nil && ep.amend == nil {
		return t.consumer.RoundTrip(req)
	}
	x := &exchange{shim: t.shim, endpoint: ep, req: req, Reader: discovery.Reader{
		Consumer:   upstream.Client{Transport: t.consumer, Prefix: prefix},
		Own:        upstream.Client{Transport: t.shim.opts.Own, Prefix: prefix},
		Configured: t.shim.configured,
	}}
	return x.run()
}

// exchange is one request to an endpoint that the shim may fill in or amend.
type exchange struct {
	shim *Shim
	endpoint
	discovery.Reader
	req *http.Request
}

func (x *exchange) ctx() context.Context { return x.req.Context() }

func (x *exchange) at(endpoint string) place { return place{x.Consumer.Prefix, endpoint} }

// run is the way of a request.
func (x *exchange) run() (*http.Response, error) {
	resp, err := x.Consumer.Transport.RoundTrip(x.outbound())
	if err != nil {
		return nil, err
	}
	doc, why, err := x.replacement(resp)
	if doc == nil && err == nil {
		return x.unchanged(resp)
	}
	_ = resp.Body.Close()
	if err != nil {
		return x.failure(err), nil
	}
	x.shim.ledger.record(x.at(x.name), why)
	return x.mark(doc.Respond(x.req)), nil
}

// replacement returns the document to serve in place of the cluster's answer, if any, and why.
func (x *exchange) replacement(resp *http.Response) (doc *reply.Document, why string, err error) {
	switch {
	case x.fill != nil && x.isMissing(resp):
		why = fmt.Sprintf("filled in, because the cluster answers %d", resp.StatusCode)
		if doc, err = x.fillIn(resp.StatusCode); doc == nil || x.amend == nil {
			return doc, why, err
		}
		amended, err := x.amend(x, doc)
		if amended != nil {
			doc = amended
		}
		return doc, why, err
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotModified:
		return nil, "", nil
	}
	if !x.nested {
		x.shim.served.note(x.at(x.name))
	} else if x.name == "/api" && x.gv.Version == "v1" {
		x.shim.served.note(x.at(coreV1))
	}
	if x.amend == nil {
		return nil, "", nil
	}
	body, err := upstream.Body(resp)
	if err != nil {
		return nil, "", err
	}
	doc, err = x.amend(x, reply.New(resp.Header.Get("Content-Type"), body))
	return doc, x.why, err
}

// outbound asks for a whole JSON document if the answer may have to be amended.
func (x *exchange) outbound() *http.Request {
	if x.amend == nil {
		return x.req
	}
	out := x.req.Clone(x.ctx())
	for _, name := range []string{"If-None-Match", "If-Modified-Since", "Range", "If-Range", "Accept-Encoding"} {
		out.Header.Del(name)
	}
	if wire.AcceptsGzip(x.req.Header) {
		out.Header.Set("Accept-Encoding", "gzip")
	}
	if forms, all := x.jsonForms(); !all {
		out.Header.Set("Accept", strings.Join(append(forms, upstream.JSON), ","))
	}
	return out
}

// jsonForms returns the accepted forms that give JSON, and whether the consumer accepts no other.
func (x *exchange) jsonForms() (forms []string, all bool) {
	accepted := reply.Values(x.req.Header, "Accept")
	for _, form := range accepted {
		if mediaType, _, _ := strings.Cut(form, ";"); mediaType == upstream.JSON || mediaType == "*/*" {
			forms = append(forms, form)
		}
	}
	return forms, len(forms) == len(accepted)
}

// unchanged gives the consumer what outbound took from its request.
func (x *exchange) unchanged(resp *http.Response) (*http.Response, error) {
	if x.amend == nil {
		return resp, nil
	}
	if _, all := x.jsonForms(); !all {
		_ = resp.Body.Close()
		return x.Consumer.Transport.RoundTrip(x.req)
	}
	if resp.StatusCode == http.StatusOK && reply.Holds(x.req, resp.Header.Get("ETag")) {
		_ = resp.Body.Close()
		return reply.NotModified(x.req, resp.Header), nil
	}
	return resp, nil
}

// failure is the cluster's 401, or else a 503: on a 404 or a 403 consumers forget what they knew.
// The 503 is plain text, the only form of a discovery error that client-go prints.
func (x *exchange) failure(err error) *http.Response {
	if refusal, ok := errors.AsType[*upstream.Unauthorized](err); ok {
		return reply.Response(x.req, http.StatusUnauthorized, refusal.Header, refusal.Body)
	}
	header := http.Header{
		"Content-Type":           {"text/plain; charset=utf-8"},
		"X-Content-Type-Options": {"nosniff"},
		"Retry-After":            {"2"},
	}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		header.Set("Retry-After", strconv.Itoa(seconds))
	}
	text := fmt.Sprintf("watchproxy: cluster %q: can't give a complete %s: %v. "+
		"Try again; if it lasts, run `watchproxy doctor`.\n", x.shim.opts.Cluster, x.name, err)
	return x.mark(reply.Response(x.req, http.StatusServiceUnavailable, header, []byte(text)))
}

func (x *exchange) mark(resp *http.Response) *http.Response {
	resp.Header.Set(source.Header, string(source.Shim))
	resp.Header.Set(source.ReasonHeader, x.family)
	return resp
}
