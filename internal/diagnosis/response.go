package diagnosis

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxErrorBytes is far above any Status, and keeps an endless body from being read.
const maxErrorBytes = 64 << 10

// FromResponse reads a bounded part of a response that is not 2xx, and closes it.
// Code is always the HTTP status, and Retry-After lands in Details.RetryAfterSeconds.
func FromResponse(resp *http.Response) *apierrors.StatusError {
	body := readBody(resp)
	var status metav1.Status
	if wire.Unmarshal(body, &status) != nil || status.Kind != "Status" {
		status = metav1.Status{}
		if isText := utf8.Valid(body) && bytes.IndexByte(body, 0) < 0; isText {
			status.Message = clip(strings.Join(strings.Fields(string(body)), " "))
		}
	}
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	status.Status = metav1.StatusFailure
	if status.Message == "" {
		status.Message = http.StatusText(resp.StatusCode)
	}
	// apierrors trusts the reason over the code, so the two must agree.
	if int(status.Code) != resp.StatusCode || status.Reason == "" {
		generic := apierrors.NewGenericServerResponse(resp.StatusCode, "", schema.GroupResource{}, "", "", 0, false)
		status.Reason = generic.ErrStatus.Reason
	}
	status.Code = int32(resp.StatusCode) //nolint:gosec // three digits
	if seconds := retryAfter(resp.Header.Get("Retry-After")); seconds > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = seconds
	}
	return &apierrors.StatusError{ErrStatus: status}
}

func readBody(resp *http.Response) []byte {
	if resp.Body == nil {
		return nil
	}
	defer func() { _ = resp.Body.Close() }()
	reader, err := wire.Decompress(resp.Header, io.LimitReader(resp.Body, maxErrorBytes))
	if err != nil {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(reader, maxErrorBytes)) // a part of the text is better than none
	if len(body) == maxErrorBytes {
		return bytes.ToValidUTF8(body, nil)
	}
	return body
}

// retryAfter reads the header in both of its forms: seconds and a date.
func retryAfter(value string) int32 {
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		return int32(seconds)
	}
	if date, err := http.ParseTime(value); err == nil {
		return int32(max(0, min(math.Ceil(time.Until(date).Seconds()), math.MaxInt32)))
	}
	return 0
}

// IsRefusal reports whether a status is 401, 403 or 404. A server that is starting gives each of them falsely.
func IsRefusal(code int) bool {
	return code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound
}
