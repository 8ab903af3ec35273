package shim

import (
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
)

// fillHealth may say "ok" because the cluster has just given this consumer its discovery.
// Where the cluster has the endpoint, healthy or not, it alone knows the checks below it.
func (x *exchange) fillHealth() (*reply.Document, error) {
	if x.nested {
		_, err := x.Consumer.Probe(x.ctx(), x.name, "*/*")
		if err != nil && kube.Code(err) == 0 {
			return nil, err
		}
		if !upstream.Missing(err) {
			return nil, nil
		}
	}
	return reply.New("text/plain; charset=utf-8", []byte("ok")), nil
}
