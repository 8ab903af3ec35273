package classify

import (
	"net/http"
	"net/url"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Narrow plans a list or a watch anew, for a view or the fleet. The proxy must read the answer, so it settles for a later choice
// in the Accept header, which it then changes, and for no pretty-printing. It returns why that is not enough, or "".
func (p *Plan) Narrow(r *http.Request) source.Reason {
	switch {
	case p.Duplex:
		return source.Upgrade
	case p.hasUnusualPath():
		return source.UnusualPath
	}
	accept, watch := r.Header.Get("Accept"), p.Verb == "watch"
	if _, known := wire.Negotiate(accept, watch); !known && wire.KnownAccept(accept, watch) != "" {
		r.Header.Set("Accept", wire.KnownAccept(accept, watch))
	}
	var err error
	p.Values, err = url.ParseQuery(r.URL.RawQuery)
	p.Values.Del("pretty")
	if notUnderstood := p.parseOptions(r, err); notUnderstood != "" {
		return notUnderstood
	}
	if p.Handler = List; watch {
		p.Handler = Watch
	}
	return ""
}
