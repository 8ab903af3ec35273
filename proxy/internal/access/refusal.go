package access

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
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

// keepRefusal leaves the response to be read. It returns nil for one that can't be given to just any client.
func keepRefusal(response *http.Response) *refusal {
	body, err := kube.Peek(response, maxRefusalBytes)
	if err != nil || response.Header.Get("Content-Encoding") != "" {
		return nil
	}
	kept := &refusal{*response, body}
	kept.response.Header = response.Header.Clone()
	return kept
}

func (kept *refusal) RoundTrip(r *http.Request) (*http.Response, error) {
	response := kept.response
	response.Request, response.Body = r, io.NopCloser(bytes.NewReader(kept.body))
	return &response, nil
}

// refusedKey stands for a question that a review has refused. That read is then forwarded with no review,
// until the cluster has accepted it or refusalMemory has passed.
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
	if err == nil && response.StatusCode != http.StatusForbidden {
		t.checker.refused.Remove(refusedKeyOf(t.question))
	}
	return response, err
}

func (c *Checker) wasRefused(q *Question) bool {
	_, found := c.refused.Get(refusedKeyOf(q))
	return found
}

func notAllowed(by http.RoundTripper) error {
	return read.Detour{Miss: source.Miss(source.NotAllowed), Transport: by}
}
