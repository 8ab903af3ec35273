package apipath_test

import (
	"net/url"
	"path"
	"testing"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

func FuzzPath(f *testing.F) {
	for _, seed := range []string{
		"", "/api/v1/pods", "/apis/apps/v1/namespaces/n/deployments/d/scale", "/api/v1/watch/namespaces/n/pods", "/api/v1/namespaces/n/finalize",
		"/clusters/root:team/api/v1/pods", "/services/apiexport/c/e/clusters/%2A/apis/x.io/v1/clusters/a", "/api/v1//pods/../a%2Fb",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, escaped string) {
		if prefix, rest := apipath.SplitPrefix(escaped); prefix+rest != escaped {
			t.Errorf("it is split into %q and %q", prefix, rest)
		}
		target, isResource := apipath.Parse(escaped)
		if !isResource || !target.Plain {
			return
		}
		decoded, err := url.PathUnescape(escaped)
		if err != nil || path.Clean(decoded) != decoded {
			t.Errorf("it passes for plain: %v", err)
		}
		if target.Name == "" && !target.LegacyWatch && target.Path() != decoded {
			t.Errorf("it is read as the collection %s", target.Path())
		}
	})
}
