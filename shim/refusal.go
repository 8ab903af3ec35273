package shim

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// completeGroups mark a server that has all that the shim can fill in. kube-apiserver has both, and a kcp
// workspace the first. A virtual workspace or a bare API has neither.
var completeGroups = []string{"authorization.k8s.io", "apiregistration.k8s.io"}

// refusalStands reports whether the endpoint may exist behind a 403. A server refuses before it looks for a path,
// so a 403 alone never shows that one is missing: the server must be shown to be partial, and nobody may get it.
func (x *exchange) refusalStands(code int) (bool, error) {
	if x.family == "version" && x.shim.opts.Settings.Shim.ServerVersion != "" {
		return false, nil
	}
	if refused, err := x.isRefused(code); !refused {
		return false, err
	}
	if x.shim.served.has(x.at(x.name)) {
		return true, nil
	}
	kind, err := kindOf(x.ctx(), x.Consumer)
	if err != nil || kind == complete || x.Own.Transport == nil {
		return kind != partial, err
	}
	if kind == unknown {
		kind, _ = kindOf(x.ctx(), x.Own) // a failure leaves it unknown
	}
	if kind != partial {
		return true, nil
	}
	return x.isServedToProxy()
}

// isRefused also holds for a 404 below a refused endpoint, such as /readyz/unknown: that may be a true 404.
func (x *exchange) isRefused(code int) (bool, error) {
	if code != http.StatusNotFound || !x.nested {
		return code == http.StatusForbidden, nil
	}
	_, err := x.Consumer.Probe(x.ctx(), x.name, "*/*")
	if err != nil && kube.Code(err) == 0 {
		return false, err
	}
	return kube.Code(err) == http.StatusForbidden, nil
}

func (x *exchange) isServedToProxy() (bool, error) {
	served, err := x.Own.Serves(x.ctx(), x.name)
	switch code := kube.Code(err); {
	case err == nil, code == http.StatusUnauthorized:
		return served, nil
	case x.family == "health" && code >= http.StatusInternalServerError: // it is there, and fails
		return true, nil
	default:
		return false, fmt.Errorf("with the proxy's own credential: %w", err)
	}
}

// serverKind is what one credential can tell of a server.
type serverKind int

const (
	unknown serverKind = iota
	complete
	partial
)

func kindOf(ctx context.Context, c upstream.Client) (serverKind, error) {
	for _, group := range completeGroups {
		_, err := c.Probe(ctx, "/apis/"+group+"/v1", upstream.JSON)
		switch code := kube.Code(err); {
		case err == nil:
			return complete, nil
		case code == http.StatusForbidden:
			return kindByRoot(ctx, c)
		case code != http.StatusNotFound:
			return unknown, err
		}
	}
	return partial, nil
}

func kindByRoot(ctx context.Context, c upstream.Client) (serverKind, error) {
	root, err := upstream.Get[metav1.APIGroupList](ctx, c, "/apis", upstream.JSON)
	switch {
	case kube.Code(err) == http.StatusForbidden:
		return unknown, nil
	case err != nil && !upstream.Missing(err):
		return unknown, err
	case slices.ContainsFunc(root.Groups, func(g metav1.APIGroup) bool { return slices.Contains(completeGroups, g.Name) }):
		return complete, nil
	}
	return partial, nil
}
