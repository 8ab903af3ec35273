package replicas

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	peerTimeout = 3 * time.Second
	// maxMetricsBytes is above the metrics of a thousand clusters.
	maxMetricsBytes = 64 << 20
)

// ErrNoPeer means that the URL's name has no address, as a headless Service's has none without a ready pod.
var ErrNoPeer = errors.New("there is no other replica")

// Peer is what works in another replica. It is read from the metrics, which every release has and keeps.
type Peer struct {
	IsUp              map[string]bool
	CertificateIsGood bool
}

var (
	clusterUp         = regexp.MustCompile(`(?m)^watchproxy_cluster_up\{cluster=("(?:[^"\\]|\\.)*")(?:,.*)?\} 1$`)
	certificateIsGood = regexp.MustCompile(`(?m)^watchproxy_certificate_valid 1$`)
)

// AskPeer reads the metrics at a URL, on a new connection and through no HTTP proxy.
func AskPeer(ctx context.Context, url string) (Peer, error) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return Peer{}, err
	}
	metrics, _, err := kube.Client{Transport: &http.Transport{DisableKeepAlives: true}, MaxBytes: maxMetricsBytes}.Read(request)
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return Peer{}, ErrNoPeer
	}
	if err != nil {
		return Peer{}, fmt.Errorf("can't ask another replica at %s: %w", url, err)
	}
	peer := Peer{IsUp: map[string]bool{}, CertificateIsGood: certificateIsGood.Match(metrics)}
	for _, match := range clusterUp.FindAllSubmatch(metrics, -1) {
		name, _ := strconv.Unquote(string(match[1])) // a label's escapes are some of Go's
		peer.IsUp[name] = true
	}
	return peer, nil
}
