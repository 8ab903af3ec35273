package relay

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// Handle gives the matching requests to a handler of the test's, such as a Status.
func Handle(match Match, handler http.Handler) Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if match(Describe(r)) {
				handler.ServeHTTP(w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// Answer gives the matching requests a Status with that code.
func Answer(match Match, code int) Middleware { return Handle(match, Status{Code: code}) }

// AnswerEvent accepts the matching JSON watches, sends an ERROR event with that code, and ends them.
func AnswerEvent(match Match, code int) Middleware {
	return Handle(match, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(Status{Code: code}.Event()) // The client may be gone.
	}))
}

// Stall never answers the matching requests.
func Stall(match Match) Middleware {
	return Handle(match, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
}

// Status is a failure as the API server reports it. Only Code is needed.
type Status struct {
	Code            int
	Reason, Message string
	// RetryAfter is in seconds.
	RetryAfter int
}

var reasons = map[int]string{
	http.StatusBadRequest:          "BadRequest",
	http.StatusUnauthorized:        "Unauthorized",
	http.StatusForbidden:           "Forbidden",
	http.StatusNotFound:            "NotFound",
	http.StatusMethodNotAllowed:    "MethodNotAllowed",
	http.StatusGone:                "Expired",
	http.StatusUnprocessableEntity: "Invalid",
	http.StatusTooManyRequests:     "TooManyRequests",
	http.StatusInternalServerError: "InternalError",
	http.StatusServiceUnavailable:  "ServiceUnavailable",
	http.StatusGatewayTimeout:      "Timeout",
}

func (s Status) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if s.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(s.RetryAfter))
	}
	w.WriteHeader(s.Code)
	_, _ = w.Write(s.json()) // The client may be gone.
}

// Event returns the Status as a line of a JSON watch.
func (s Status) Event() []byte {
	return fmt.Appendf(nil, `{"type":"ERROR","object":%s}`+"\n", s.json())
}

func (s Status) json() []byte {
	if s.Reason == "" {
		s.Reason = reasons[s.Code]
	}
	if s.Message == "" {
		s.Message = "the relay answered " + http.StatusText(s.Code)
	}
	return fmt.Appendf(nil, `{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":%q,"reason":%q,"details":{"retryAfterSeconds":%d},"code":%d}`,
		s.Message, s.Reason, s.RetryAfter, s.Code)
}

// Swallow drops the events of one type, or of all given "". The match is asked
// once for each such event, so First(1) loses exactly one.
func Swallow(match Match, eventType string) Filter {
	return func(e *Event) {
		if (eventType == "" || e.Type == eventType) && match(e.Request) {
			e.Line = nil
		}
	}
}

// Delay makes each event of the matching watches that much late.
func Delay(match Match, delay time.Duration) Filter {
	return func(e *Event) {
		if match(e.Request) {
			bed.Sleep(e.Context, time.Until(e.Arrived.Add(delay)))
		}
	}
}

// Withhold keeps back the events of the matching watches until release is closed.
func Withhold(match Match, release <-chan struct{}) Filter {
	return func(e *Event) {
		if match(e.Request) {
			select {
			case <-release:
			case <-e.Context.Done():
			}
		}
	}
}

// Truncate cuts a matching watch halfway through its next event that isn't a bookmark.
func Truncate(match Match) Filter {
	return func(e *Event) {
		if e.Type != bed.Bookmark && match(e.Request) {
			e.Line, e.Cut = e.Line[:len(e.Line)/2], true
		}
	}
}
