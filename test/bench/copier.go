package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
)

// copierCommand makes this program the bare copier, so that its CPU is a process's own.
const copierCommand = "copier"

// runCopier serves the least that net/http can cost: it sends each distinct request upstream once, and copies
// the answer's bytes to all who make it. It checks nothing, parses nothing and forgets nothing.
func runCopier(args []string) error {
	if len(args) != 5 {
		return fmt.Errorf("usage: %s ADDRESS UPSTREAM CA CERT KEY", copierCommand)
	}
	address, upstream, caFile, certFile, keyFile := args[0], args[1], args[2], args[3], args[4]
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening")

	var tapes sync.Map
	return http.ServeTLS(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, known := tapes.LoadOrStore(r.RequestURI+r.Header.Get("Accept"), &tape{grown: make(chan struct{})})
		if !known {
			request, _ := http.NewRequest(http.MethodGet, upstream+r.RequestURI, nil)
			request.Header = r.Header.Clone()
			go t.(*tape).record(transport, request) // It ends with the answer, or with the process.
		}
		t.(*tape).play(r.Context(), w)
	}), certFile, keyFile)
}

// tape is one upstream answer so far.
type tape struct {
	mu    sync.RWMutex
	bytes []byte
	// grown is closed at the next change, and is nil after the end.
	grown chan struct{}
}

func (t *tape) record(transport http.RoundTripper, request *http.Request) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		fail(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		fail(fmt.Errorf("%s: %s", request.URL, response.Status))
	}
	for buffer := make([]byte, 256<<10); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		t.mu.Lock()
		t.bytes = append(t.bytes, buffer[:n]...)
		close(t.grown)
		if t.grown = nil; err == nil {
			t.grown = make(chan struct{})
		}
		t.mu.Unlock()
	}
}

func (t *tape) play(ctx context.Context, w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/octet-stream")
	for sent := 0; ; {
		t.mu.RLock()
		bytes, grown := t.bytes, t.grown
		t.mu.RUnlock()
		if _, err := w.Write(bytes[sent:]); err != nil || grown == nil {
			return
		}
		sent = len(bytes)
		w.(http.Flusher).Flush()
		select {
		case <-grown:
		case <-ctx.Done():
			return
		}
	}
}
