package session

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// writeTimeout is just above the 34 s after which the API server gives up on a write.
	writeTimeout = 35 * time.Second
	// maxObjectBytes is above the 3 MiB that the API server accepts.
	maxObjectBytes = 4 << 20
)

var (
	// versionedSubresources answer with their object's version. Others, such as eviction and binding, don't.
	versionedSubresources = []string{"", "status", "scale", "finalize", "approval", "ephemeralcontainers", "resize"}
	// connections neither show nor change their object.
	connections = []string{"attach", "exec", "log", "portforward", "proxy"}
)

// forwarded is a forwarded request for a resource.
type forwarded struct {
	apipath.Target
	method string
	sent   time.Time
	// acceptsOldData is set for a GET that names a version, which the server may answer from its own cache.
	acceptsOldData bool
}

// newForwarded reports false for a request whose answer says nothing that a session must keep to.
func newForwarded(r *http.Request) (forwarded, bool) {
	// The server reads the path with its escapes undone, and so must we, to know what is written.
	target, isResource := apipath.Parse(r.URL.Path)
	x, values := forwarded{Target: target, method: r.Method, sent: time.Now()}, r.URL.Query()
	if !isResource || slices.Contains(connections, x.Subresource) {
		return x, false
	}
	switch r.Method {
	case http.MethodGet:
		x.acceptsOldData = values.Get("resourceVersion") != ""
		return x, !x.LegacyWatch && (x.Name != "" || !query.IsTrue(values["watch"]))
	case http.MethodPost, http.MethodPut, http.MethodPatch:
		return x, values.Get("dryRun") != metav1.DryRunAll
	default:
		// The server ignores the query of a delete that has a body, so every delete is taken for real.
		return x, r.Method == http.MethodDelete
	}
}

// shows returns what an answer shows, if anything. The response is nil if none came. Its body can still be read.
func (x forwarded) shows(response *http.Response) (fact, bool) {
	writes := x.method != http.MethodGet
	if response == nil || response.StatusCode >= http.StatusInternalServerError ||
		response.StatusCode == http.StatusRequestTimeout {
		return x.mayYetHappen(), writes
	}
	switch code := response.StatusCode; {
	case code < http.StatusMultipleChoices:
		return x.succeeded(response), true
	case x.deletesCollection():
		// It may have stopped halfway, unless it was never admitted.
		return x.unversioned(), code != http.StatusUnauthorized
	case code == http.StatusNotFound, code == http.StatusConflict:
		return x.suspected(), x.Name != ""
	default:
		return fact{}, false
	}
}

func (x forwarded) deletesCollection() bool { return x.method == http.MethodDelete && x.Name == "" }

func (x forwarded) succeeded(response *http.Response) fact {
	lists := x.method == http.MethodGet && x.Name == ""
	if lists || x.deletesCollection() || x.Prefix != "" || !slices.Contains(versionedSubresources, x.Subresource) {
		return x.unversioned()
	}
	meta, err := readObjectMeta(response)
	if x.method == http.MethodDelete && errors.Is(err, wire.ErrStatus) {
		return x.suspected()
	}
	if err != nil || wire.ParseVersion(meta.ResourceVersion) == 0 {
		return x.unversioned()
	}
	f := fact{objectName: objectName{x.Namespace, meta.Name}, asked: x.sent}
	f.version = wire.ParseVersion(meta.ResourceVersion)
	f.suspect = x.mayHaveRemoved(meta)
	f.exists = !f.suspect && !x.acceptsOldData
	return f
}

// mayHaveRemoved reports whether a write may have taken its object out of storage. The answer's version
// may then be from before: that of an update which removes the last finalizer is.
func (x forwarded) mayHaveRemoved(meta *metav1.ObjectMeta) bool {
	if meta.DeletionTimestamp == nil {
		return x.method == http.MethodDelete
	}
	inGrace := meta.DeletionGracePeriodSeconds != nil && *meta.DeletionGracePeriodSeconds > 0
	return x.method != http.MethodGet && len(meta.Finalizers) == 0 && !inGrace
}

// unversioned is something that has happened in the request's namespace, at an unknown version.
func (x forwarded) unversioned() fact {
	return fact{objectName: objectName{namespace: x.Namespace}, floor: floor{unknownUntil: time.Now()}}
}

// mayYetHappen is a write that the server may have made, or may still be making.
func (x forwarded) mayYetHappen() fact {
	f := x.unversioned()
	f.floor = f.merge(floor{unknownUntil: x.sent.Add(writeTimeout)})
	return f
}

func (x forwarded) suspected() fact {
	return fact{objectName: objectName{x.Namespace, x.Name}, suspect: true}
}

// readObjectMeta reads ahead in a response, and leaves its body as it was.
func readObjectMeta(response *http.Response) (*metav1.ObjectMeta, error) {
	encoding, err := wire.EncodingOf(response.Header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	raw, err := kube.Peek(response, maxObjectBytes)
	if err != nil {
		return nil, err
	}
	plain, err := wire.Decompress(response.Header, bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	document, err := io.ReadAll(io.LimitReader(plain, maxObjectBytes))
	if err != nil {
		return nil, err
	}
	return encoding.ObjectMeta(document)
}
