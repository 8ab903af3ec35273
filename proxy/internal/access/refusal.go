package access

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// A consumer that lacks a right asks again and again, and each try must cost the cluster only one request.
// Neither type here refuses anybody: what the consumer hears is the cluster's answer to that very read.

const (
	// maxRefusalBytes is far above an authorizer's refusal.
	maxRefusalBytes = 16 << 10
	// maxRefused bounds the questions that are remembered as refused. Forgetting one costs a review.
	maxRefused = 4096
)

// refusal is the cluster's 401, 403 or 404 for the request that was to answer a read.
// As a RoundTripper it gives that answer, in place of forwarding the read.
type refusal struct {
	response http.Response
	body     []byte
}

// keepRefusal leaves the response to be read.
func keepRefusal(response *http.Response) *refusal {
	body, err := kube.Peek(response, maxRefusalBytes)
	if err != nil {
		return nil
	}
	kept := &refusal{*response, body}
	kept.response.Header = response.Header.Clone()
	return kept
}

// suits reports whether a read's own request would have got the same bytes. The refusal may be nil.
// A Status is never a Table or metadata, so for those its form hangs on the rest of the Accept header.
func (kept *refusal) suits(r *read.Request) bool {
	return kept != nil && r.Preference.Shape == wire.Full && kept.response.Header.Get("Content-Encoding") == "" &&
		kept.response.Header.Get("Content-Type") == string(r.Preference.Encoding)
}

func (kept *refusal) RoundTrip(r *http.Request) (*http.Response, error) {
	response := kept.response
	response.Request, response.Body = r, io.NopCloser(bytes.NewReader(kept.body))
	return &response, nil
}

// refusedKey stands for a question that the cluster has lately refused. A list is then forwarded with no more ado,
// until it is accepted. A plain watch is not: if it were accepted, nobody would keep it open.
type refusedKey [sha256.Size]byte

func refusedKeyOf(q *Question) refusedKey {
	return sha256.Sum256(fmt.Appendf(nil, "%s %#v", q.Consumer.Key, q.scope()))
}

// retry forwards a read that was refused before.
type retry struct {
	checker  *Checker
	question *Question
}

func (t retry) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.question.Consumer.RoundTrip(r)
	if err == nil && diagnosis.IsRefusal(response.StatusCode) {
		t.checker.noteRefused(t.question)
	} else if err == nil {
		t.checker.refused.Remove(refusedKeyOf(t.question))
	}
	return response, err
}

func (c *Checker) noteRefused(q *Question) { c.refused.Add(refusedKeyOf(q), nil, refusalMemory) }

func (c *Checker) wasRefused(q *Question) bool {
	_, found := c.refused.Get(refusedKeyOf(q))
	return found
}

func notAllowed(by http.RoundTripper) error {
	return read.Detour{Miss: source.Miss(source.NotAllowed), Transport: by}
}
