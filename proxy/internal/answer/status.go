package answer

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/watchproxy/watchproxy/internal/source"
)

// NewStatus returns a failure with the reason that Kubernetes gives that code.
func NewStatus(code int, message string) *apierrors.StatusError {
	generic := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: int32(code), Reason: generic.ErrStatus.Reason, Message: message,
	}}
}

// RetryAfter tells the client when to send the request again, which client-go then does by itself.
func RetryAfter(seconds int, status *apierrors.StatusError) *apierrors.StatusError {
	status.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}
	return status
}

// Warning makes a Warning header's value out of any text.
func Warning(text string) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
	value, _ := utilnet.NewWarningHeader(299, "", printable) // it refuses only what has just been replaced
	return value
}

// Refuse answers with an error of the proxy's own.
func (w *Writer) Refuse(reason source.Reason, err *apierrors.StatusError) {
	w.Label(source.Proxy, reason)
	w.WriteStatus(err.ErrStatus)
}

// WriteStatus answers with a failure, in a form whose message the client will show.
func (w *Writer) WriteStatus(status metav1.Status) {
	w.refusal = status.Message
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	body, _ := json.Marshal(status) // a Status always encodes
	if IsDiscovery(w.opts.Path) {
		// client-go reads no Status on these paths, but it prints warnings.
		header.Add("Warning", Warning(status.Message))
	}
	if NeedsText(w.opts.Path, int(status.Code)) {
		header.Set("Content-Type", plainText)
		body = []byte(status.Message)
	}
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(append(body, '\n')) // a consumer that has gone needs no answer
}

// Refusal is the message of the failure that was given to WriteStatus, if any.
func (w *Writer) Refusal() string { return w.refusal }
