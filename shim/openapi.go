package shim

import (
	"encoding/json"
	"strings"

	"github.com/watchproxy/watchproxy/shim/internal/openapi"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

const openAPIV3 = "/openapi/v3"

func (x *exchange) fillV2() (*reply.Document, error) {
	accepted := reply.Values(x.req.Header, "Accept")
	protobuf := len(accepted) > 0 && strings.HasPrefix(accepted[0], "application/com.github.proto-openapi.spec.v2")
	return x.shim.openapi.V2(x.ctx(), x.Reader, protobuf)
}

func (x *exchange) fillV3Index() (*reply.Document, error) { return x.v3Index(nil) }

// completeV3Index serves a bare API server, whose index leaves out its CRDs. On any failure the real index stands.
func (x *exchange) completeV3Index(served *reply.Document) (*reply.Document, error) {
	doc, _ := x.v3Index(served.Body)
	return doc, nil
}

func (x *exchange) v3Index(served []byte) (*reply.Document, error) {
	if needed, err := openapi.NeedsV3(x.ctx(), x.Consumer, served); !needed {
		return nil, err
	}
	return openapi.Index(x.ctx(), x.Reader, served)
}

func (x *exchange) fillV3() (*reply.Document, error) {
	index, err := upstream.Get[json.RawMessage](x.ctx(), x.Consumer, openAPIV3, upstream.JSON)
	if err != nil && !upstream.Missing(err) {
		return nil, err
	}
	if needed, err := openapi.NeedsV3(x.ctx(), x.Consumer, index); !needed {
		return nil, err
	}
	return x.shim.openapi.V3(x.ctx(), x.Reader, x.gv)
}
