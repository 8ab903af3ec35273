package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	// maxReplayBytes is above the 3 MiB that the API server accepts in a write.
	maxReplayBytes = 4 << 20
	// maxSendBytes is the transport's buffer for a body: a frame of the largest size that an API server reads.
	maxSendBytes = 256 << 10
)

// errBody is a request whose own body could not be read.
var errBody = errors.New("reading the request's body")

// holdBody reads a body ahead, once there is memory for it. It can then be sent again after a GOAWAY that refused it,
// as its client would on a direct connection. One that may be a conversation, or is too long, is sent as it comes.
func (r *request) holdBody() (release func(), err error) {
	size, release := r.ContentLength, func() {}
	if size == 0 {
		return release, nil
	}
	if r.plan.Duplex || size > maxReplayBytes {
		return release, r.streamBody()
	}
	var body []byte
	if size < 0 { // most are small
		if body, err = r.readBody(nil, smallBodyBytes); err != nil {
			return release, err
		}
		if len(body) < smallBodyBytes {
			kube.SetBody(r.Request, body)
			return release, nil
		}
		size = maxReplayBytes
	}
	if size > smallBodyBytes {
		if release, err = r.charge.hold(size + min(size, maxSendBytes)); err != nil {
			return func() {}, err
		}
	}
	switch body, err = r.readBody(body, size); {
	case err != nil:
	case int64(len(body)) < r.ContentLength:
		err = fmt.Errorf("%w: %w", errBody, io.ErrUnexpectedEOF)
	case r.ContentLength < 0 && int64(len(body)) == size:
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
		err = r.streamBody()
	default:
		kube.SetBody(r.Request, body)
	}
	return release, err
}

// readBody adds to the start of a body until it ends, or has the size.
func (r *request) readBody(start []byte, size int64) ([]byte, error) {
	r.charge.uploadBegan.Store(new(time.Now()))
	defer r.charge.uploadBegan.Store(nil)
	body := append(make([]byte, 0, size+1), start...)
	for {
		// A body of known length is read to its end, so that the server takes its connection for a sound one.
		room := body[len(body):size]
		if r.ContentLength > 0 {
			room = body[len(body) : size+1]
		}
		if len(room) == 0 {
			return body, nil
		}
		n, err := r.Body.Read(room)
		switch body = body[:len(body)+n]; {
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, fmt.Errorf("%w: %w", errBody, err)
		}
	}
}

// streamBody leaves a body for the transport to read.
func (r *request) streamBody() error {
	if !r.charge.open.Take(maxSendBytes) {
		return r.charge.giveUp()
	}
	r.charge.isStreamed.Store(true)
	return nil
}
