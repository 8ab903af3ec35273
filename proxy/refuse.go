package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
)

func newStatus(code int, message string) *apierrors.StatusError {
	reason := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).ErrStatus.Reason
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Reason: reason, Message: message}}
}

func retryAfter(seconds int, status *apierrors.StatusError) *apierrors.StatusError {
	status.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}
	return status
}

// warning makes a Warning header's value out of any text.
func warning(text string) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
	value, _ := utilnet.NewWarningHeader(299, "", printable) // it refuses only what has just been replaced
	return value
}

// refuse answers with an error of the proxy's own.
func (x *exchange) refuse(reason source.Reason, err *apierrors.StatusError) {
	x.answerAs(source.Proxy, reason)
	x.writeStatus(err.ErrStatus)
}

func (x *exchange) writeStatus(status metav1.Status) {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	header := x.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	body, _ := json.Marshal(status) // a Status always encodes
	if isDiscovery(x.path) {
		// client-go reads no Status on these paths, but it prints warnings.
		header.Add("Warning", warning(status.Message))
		if status.Code == http.StatusForbidden {
			header.Set("Content-Type", plainText)
			body = []byte(status.Message)
		}
	}
	x.WriteHeader(int(status.Code))
	_, _ = x.Write(append(body, '\n')) // a consumer that has gone needs no answer
}

const plainText = "text/plain; charset=utf-8"

// isDiscovery reports whether client-go fetches the path with its discovery client.
// That prints a refusal as "unknown" unless the body is plain text.
func isDiscovery(path string) bool {
	if _, isResource := apipath.Parse(path); isResource {
		return false
	}
	_, path = apipath.SplitPrefix(path)
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return first == "api" || first == "apis" || first == "version" || first == "openapi"
}

// explainInText replaces the body of a refused discovery call with its cause and cure.
func (x *exchange) explainInText(response *http.Response) {
	text := x.explain(diagnosis.FromResponse(response)).Error() + "\n"
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
	response.Header.Del("Content-Encoding")
	response.Header.Set("Content-Type", plainText)
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
	response.Header.Set("X-Content-Type-Options", "nosniff")
}

func (x *exchange) explain(err error) *diagnosis.Fault {
	attempt := diagnosis.Attempt{Cluster: x.backend.Name, Verb: x.plan.Verb, Path: x.path}
	if x.plan.IsResource {
		attempt.Resource, attempt.Namespace = x.plan.Target.GroupResource(), x.plan.Target.Namespace
	}
	switch c := x.consumer; {
	case c != nil && c.Issued:
		attempt.Identity = x.backend.Cluster.Identity()
	case c != nil:
		attempt.Identity = x.backend.names.Known(c)
	}
	return diagnosis.Of(attempt, err)
}

// unavailable answers 503, whatever kept the cluster from answering. On a 401, 403 or 404 Argo CD would drop the kind.
func (x *exchange) unavailable(err error) {
	status := newStatus(http.StatusServiceUnavailable, x.explain(err).Error())
	// client-go sends a request again if told when to, and a write that was cut off may have been applied.
	if x.plan.Reason != source.Write || neverSent(err) {
		status = retryAfter(1, status)
	}
	x.refuse(source.Unavailable, status)
}

func neverSent(err error) bool {
	_, diagnosed := errors.AsType[*diagnosis.Problem](err)
	kind := diagnosis.Of(diagnosis.Attempt{}, err).Kind
	return diagnosed || kind != diagnosis.Connection && kind != diagnosis.Timeout && kind != diagnosis.Other
}

// unknownCluster names no cluster but the one that was asked for, since the caller is not known.
func (x *exchange) unknownCluster() *apierrors.StatusError {
	where := "watchproxy serves no cluster at " + strconv.Quote(cmp.Or(x.root, "/"))
	message := fmt.Sprintf("%s: each is at %sNAME, and `watchproxy status` lists them; --default-cluster puts one at \"/\"", where, apipath.ClustersRoot)
	// Not 404: the cluster may be on its way to this replica, and a consumer would take its objects for deleted.
	return newStatus(http.StatusServiceUnavailable, message)
}
