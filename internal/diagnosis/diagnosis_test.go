package diagnosis

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func answered(code int32, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
}

func TestEachFailureGetsItsKindCauseAndCure(t *testing.T) {
	cert := &x509.Certificate{DNSNames: []string{"right.test"}, NotAfter: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)}
	unverified := func(err error) error { return &tls.CertificateVerificationError{Err: err} }
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	attempt := Attempt{Cluster: "prod", Identity: "the proxy", Verb: "list", Resource: schema.GroupResource{Group: "x.io", Resource: "things"}, Namespace: "a"}
	for _, c := range []struct {
		err  error
		kind Kind
		says string
	}{
		{&net.OpError{Op: "dial", Err: &net.DNSError{Name: "gone.test", Err: "i/o timeout", IsTimeout: true}}, DNS, `"gone.test" does not resolve`},
		{refused, Refused, "connection was refused"},
		{&net.OpError{Op: "proxyconnect", Err: refused}, Refused, "proxy-url"},
		{context.DeadlineExceeded, Timeout, "did not answer in time"},
		{errors.New("http2: client connection lost"), Timeout, "did not answer in time"},
		{io.ErrUnexpectedEOF, Connection, "connection failed"},
		{tls.RecordHeaderError{}, Connection, "does not speak TLS"},
		{unverified(x509.UnknownAuthorityError{}), UnknownCA, "certificate-authority"},
		{unverified(x509.HostnameError{Host: "wrong.test", Certificate: cert}), WrongName, `not for "wrong.test" but for right.test`},
		{unverified(x509.CertificateInvalidError{Reason: x509.Expired, Cert: cert}), ExpiredCertificate, "expired at 2020-01-02"},
		{errors.New("remote error: tls: certificate required"), Credential, "client certificate"},
		{fmt.Errorf("wrapped: %w", &Problem{Kind: ExecPlugin, Cause: "it hangs", Cure: "Run it."}), ExecPlugin, "it hangs. Run it."},
		{answered(401, "Unauthorized"), Credential, "rejected the credential"},
		{answered(403, `things is forbidden: User "system:anonymous" cannot list resource "things" in API group "x.io" at the cluster scope`), Credential, "saw no credential"},
		{answered(403, `things "a" is forbidden: exceeded quota`), Other, "exceeded quota"},
		{answered(403, `admission webhook "w" denied the request: secrets is forbidden: User "eve" cannot get resource "secrets" in API group "" at the cluster scope`), Other, "forbids it"},
		{answered(404, "gone"), NotFound, "does not serve it"},
		{apierrors.NewTooManyRequests("slow down", 7), Throttled, "pause of 7 s"},
		{answered(429, "storage is (re)initializing"), Unavailable, "still loading"},
		{answered(429, "storage is (re)initializing: conversion webhook for x.io/v1, Kind=Thing failed"), Webhook, "spec.conversion"},
		{answered(500, `Internal error occurred: failed calling webhook "policy.x.io": refused`), Webhook, `admission webhook "policy.x.io"`},
		{answered(503, "service unavailable"), APIService, "APIService of x.io"},
		{answered(503, "<html>\nno healthy\x1b[0m upstream"), Unavailable, "no healthy"},
		{answered(508, "loop"), Loop, "this proxy itself"},
	} {
		f := Of(attempt, c.err)
		line := f.Error()
		if f.Kind != c.kind || !strings.Contains(line, c.says) || f.Cure == "" || f.Manifest != "" {
			t.Errorf("%v: got %s %q with manifest %q, want %s and %q", c.err, f.Kind, line, f.Manifest, c.kind, c.says)
		}
		if !strings.HasPrefix(line, `cluster "prod", as the proxy: can't list things.x.io in namespace "a": `) || strings.ContainsAny(line, "\n\x1b") {
			t.Errorf("%q is not one line that names the attempt", line)
		}
		if Of(Attempt{}, fmt.Errorf("again: %w", f)) != f {
			t.Errorf("%v was explained twice", c.err)
		}
	}
}

func TestFromResponseReadsEveryFormOfError(t *testing.T) {
	const jsonStatus = `{"kind":"Status","code":404,"reason":"NotFound","message":"why"}`
	raw, _ := (&metav1.Status{Message: "why", Code: 429}).Marshal()
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{Kind: "Status"}, Raw: raw}).Marshal()
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, _ = writer.Write([]byte(jsonStatus))
	_ = writer.Close()
	for name, c := range map[string]struct{ body, encoding, want string }{
		"JSON with another code": {jsonStatus, "", "why"},
		"protobuf":               {"k8s\x00" + string(envelope), "", "why"},
		"gzip":                   {zipped.String(), "gzip", "why"},
		"text":                   {"why\nnot\n", "", "why not"},
		"nothing":                {"", "", "Too Many Requests"},
		"binary":                 {"\xff\xfe", "", "Too Many Requests"},
		"other protobuf":         {"k8s\x00\x0a\x05\x12\x03Pod", "", "Too Many Requests"},
		"a huge page":            {strings.Repeat("é", 1<<20), "", strings.Repeat("é", 300) + "…"},
	} {
		body := strings.NewReader(c.body)
		err := FromResponse(&http.Response{StatusCode: 429, Body: io.NopCloser(body), Header: http.Header{"Retry-After": {"3"}, "Content-Encoding": {c.encoding}}})
		if s := err.ErrStatus; s.Code != 429 || s.Message != c.want || s.Details.RetryAfterSeconds != 3 || apierrors.IsNotFound(err) {
			t.Errorf("%s: got %+v", name, s)
		}
		if read := len(c.body) - body.Len(); read > maxErrorBytes {
			t.Errorf("%s: read %d bytes", name, read)
		}
	}
}

func TestRetryAfterMayBeADate(t *testing.T) {
	if got := retryAfter(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)); got < 3000 || got > 3600 {
		t.Errorf("got %d s, want about an hour", got)
	}
}

func TestLatchLogsOnlyStartChangeAndEnd(t *testing.T) {
	var log bytes.Buffer
	latch := NewLatch(zerolog.New(&log))
	latch.Heal()
	last := &Fault{Kind: Timeout, Cause: "second"}
	for _, f := range []*Fault{{Kind: Refused}, {Kind: Refused, Cause: "other words"}, {Kind: Timeout}, last} {
		latch.Fail(f)
	}
	if latch.Current() != last {
		t.Errorf("current is %v", latch.Current())
	}
	latch.Heal()
	latch.Heal()
	var messages []string
	for line := range strings.Lines(log.String()) {
		_, message, _ := strings.Cut(strings.TrimSuffix(line, "\"}\n"), `"message":"`)
		messages = append(messages, message)
	}
	if want := []string{"fault started", "fault changed", "fault ended"}; !slices.Equal(messages, want) {
		t.Errorf("logged %q, want %q", messages, want)
	}
	if f, at := latch.Last(); f != last || at.IsZero() || latch.Current() != nil {
		t.Errorf("after healing: last %v at %v, current %v", f, at, latch.Current())
	}
}
