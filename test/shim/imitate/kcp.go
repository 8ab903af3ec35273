package imitate

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// VirtualWorkspace is the part of a virtual workspace's URL before /clusters/.
const VirtualWorkspace = "/services/apiexport/root:provider/gadgets"

var kcpPath = regexp.MustCompile(`^(` + VirtualWorkspace + `)?/clusters/([^/]+)(/.*)$`)

// notVirtual matches the paths of the groups that a virtual workspace lacks.
var notVirtual = regexp.MustCompile(`/(authorization|authentication|apiregistration)\.k8s\.io/`)

// KCP is a relay with kcp's URL shapes. Each workspace is one namespace of the real cluster,
// and all of them go by the same name, so that two workspaces can hold the same object name.
type KCP struct {
	*relay.HTTP
	// Namespace is the one namespace that each workspace seems to have.
	Namespace string
	// Backing has the real namespace of each workspace.
	Backing map[string]string
}

// StartKCP serves the workspaces and the wildcard, each also as a virtual workspace.
func StartKCP(t bed.T, cluster *bed.Cluster, workspaces ...string) *KCP {
	t.Helper()
	k := &KCP{HTTP: relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{}), Backing: map[string]string{}}
	// The names are equally long, so swapping them keeps every Content-Length and protobuf length right.
	k.Namespace = bed.UniqueName("ws")
	for _, workspace := range workspaces {
		k.Backing[workspace] = cluster.Client(bed.Admin).CreateNamespace(bed.UniqueName("ws"))
	}
	k.Use(k.route)
	k.Filter(func(e *relay.Event) {
		if strings.HasPrefix(e.Request.URI, VirtualWorkspace) && e.EndsInitialEvents() {
			e.Line = nil
		}
	})
	return k
}

func (k *KCP) route(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parts := kcpPath.FindStringSubmatch(r.URL.Path)
		if parts == nil || parts[2] != "*" && k.Backing[parts[2]] == "" {
			relay.Status{Code: http.StatusForbidden, Message: "workspace access not permitted"}.ServeHTTP(w, r)
			return
		}
		virtual, backing, path := parts[1] != "", k.Backing[parts[2]], parts[3]
		switch {
		case virtual && path == "/version":
			relay.Status{Code: http.StatusForbidden}.ServeHTTP(w, r)
			return
		case virtual && (strings.HasPrefix(path, "/openapi") || notVirtual.MatchString(path)):
			http.NotFound(w, r)
			return
		}
		if backing != "" {
			path = strings.ReplaceAll(path, k.Namespace, backing)
			body, _ := io.ReadAll(r.Body) // a short body fails the request further on
			r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(k.Namespace), []byte(backing))))
		}
		r.URL.Path, r.URL.RawPath = path, ""
		r.Header.Del("Accept-Encoding")
		renamer := &renamer{ResponseWriter: w, kcp: k}
		next.ServeHTTP(renamer, r)
		_, _ = w.Write(renamer.partLine) // the client may be gone
	})
}

// renamer gives every backing namespace the common name, a whole line at a time.
type renamer struct {
	http.ResponseWriter
	kcp      *KCP
	partLine []byte
}

func (w *renamer) Write(p []byte) (int, error) {
	text := slices.Concat(w.partLine, p)
	for _, backing := range w.kcp.Backing {
		text = bytes.ReplaceAll(text, []byte(backing), []byte(w.kcp.Namespace))
	}
	end := bytes.LastIndexByte(text, '\n') + 1
	w.partLine = text[end:]
	_, err := w.ResponseWriter.Write(text[:end])
	return len(p), err
}

func (w *renamer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
