package deliver

import (
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// closeWait is how long the peer gets to answer our close, and so to read all that came before it.
const closeWait = time.Second

// ErrStalled ends a WebSocket whose peer has stopped reading.
var ErrStalled = errors.New("the consumer has stopped reading")

var socketBuffers sync.Pool

// Socket says how a WebSocket watch is kept.
type Socket struct {
	PingInterval time.Duration
	// StallTimeout is how long a write, or the answer to a ping, may take.
	StallTimeout time.Duration
	// Refuse answers a handshake that is malformed.
	Refuse func(error)
	// Gone is called when the peer has closed the socket, or with ErrStalled when it has stopped answering.
	Gone func(cause error)
}

type socketEvents struct {
	Socket
	conn        *websocket.Conn
	messageType int
	closed      chan struct{}
	tasks       sync.WaitGroup
}

// Open upgrades the connection. The caller has checked the origin.
func (s Socket) Open(
	w http.ResponseWriter, r *http.Request, encoding wire.Encoding, warnings []string,
) (Events, error) {
	upgrader := websocket.Upgrader{
		HandshakeTimeout: s.StallTimeout,
		ReadBufferSize:   256, // the peer has nothing to say
		WriteBufferPool:  &socketBuffers,
		Subprotocols:     websocket.Subprotocols(r),
		CheckOrigin:      func(*http.Request) bool { return true },
		Error:            func(_ http.ResponseWriter, _ *http.Request, _ int, reason error) { s.Refuse(reason) },
	}
	w.Header()["Warning"] = warnings
	conn, err := upgrader.Upgrade(w, r, w.Header())
	if err != nil {
		return nil, err
	}
	e := &socketEvents{Socket: s, conn: conn, messageType: websocket.TextMessage, closed: make(chan struct{})}
	if encoding == wire.Protobuf {
		e.messageType = websocket.BinaryMessage
	}
	e.tasks.Go(e.listen)
	e.tasks.Go(e.ping)
	return e, nil
}

// listen handles the peer's pongs and its close, and drops its messages.
func (e *socketEvents) listen() {
	defer close(e.closed)
	extend := func(string) error { return e.conn.SetReadDeadline(time.Now().Add(e.PingInterval + e.StallTimeout)) }
	e.conn.SetPongHandler(extend)
	err := extend("")
	for err == nil {
		_, _, err = e.conn.NextReader()
	}
	if os.IsTimeout(err) {
		e.Gone(ErrStalled)
	} else {
		e.Gone(nil)
	}
}

func (e *socketEvents) ping() {
	ticks := time.Tick(e.PingInterval)
	for {
		select {
		case <-ticks:
			// A lost ping shows as a missing pong.
			_ = e.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(e.StallTimeout))
		case <-e.closed:
			return
		}
	}
}

func (e *socketEvents) Send(batch *wire.Batch) error {
	if err := e.conn.SetWriteDeadline(time.Now().Add(e.StallTimeout)); err != nil {
		return err
	}
	for message := range batch.Messages() {
		if err := e.conn.WriteMessage(e.messageType, message); os.IsTimeout(err) {
			return ErrStalled
		} else if err != nil {
			return err
		}
	}
	batch.Reset()
	return nil
}

func (e *socketEvents) Close() {
	goodbye := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if err := e.conn.WriteControl(websocket.CloseMessage, goodbye, time.Now().Add(closeWait)); err == nil {
		select {
		case <-e.closed:
		case <-time.After(closeWait):
		}
	}
	_ = e.conn.Close()
	e.tasks.Wait()
}
