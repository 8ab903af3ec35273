package logging

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

func TestLibrariesWriteToTheOneLog(t *testing.T) {
	var out strings.Builder
	log, err := New(&out, "debug", "auto")
	if err != nil {
		t.Fatal(err)
	}
	Capture(log)
	klog.ErrorS(errors.New("gone"), "token file")
	klog.Background().V(2).Info("a request")
	Standard(log).Print("http: TLS handshake error from 127.0.0.1:1: EOF")
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 2 || !strings.HasPrefix(lines[0], `{"level":"error"`) || !strings.Contains(lines[0], `"gone"`) || !strings.HasPrefix(lines[1], `{"level":"debug"`) {
		t.Errorf("got\n%s", out.String())
	}
	if strings.Count(lines[0], `"time"`) != 1 {
		t.Errorf("want one time in %s", lines[0])
	}
}

func TestAFloodOfBadConnectionsIsRationed(t *testing.T) {
	var out strings.Builder
	log, _ := New(&out, "info", "text")
	standard := Standard(log)
	for range 1000 {
		standard.Print("http: TLS handshake error from 127.0.0.1:1: remote error: tls: bad certificate")
	}
	if got := strings.Count(out.String(), "WRN"); got == 0 || got > 100 {
		t.Errorf("got %d lines", got)
	}
}
