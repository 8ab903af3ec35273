package diagnosis

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const renewCredential = "Renew the credential, and check that it was made for this cluster."

var (
	admissionWebhook = regexp.MustCompile(`failed calling webhook ("[^"]*")`)
	groupVersionPath = regexp.MustCompile(`/apis/([^/]+)/([^/?]+)`)
)

// ofStatus explains a request that the server turned down.
func ofStatus(a Attempt, status metav1.Status) Problem {
	said := fmt.Sprintf("(%d: %s)", status.Code, clip(status.Message))
	if status.Code == http.StatusForbidden {
		if refusal, ok := parseRefusal(status.Message); ok {
			return refusal.problem()
		}
	}
	// A dead webhook hides behind several codes, 429 among them.
	if match := admissionWebhook.FindStringSubmatch(status.Message); match != nil {
		return problem(Webhook, "the admission webhook "+match[1]+" does not answer "+said,
			"Mend its service, or remove it: `kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations`.")
	}
	if strings.Contains(status.Message, "conversion webhook for") {
		return problem(Webhook, "the resource's conversion webhook fails "+said,
			"Mend the service named under spec.conversion in its CustomResourceDefinition.")
	}
	switch status.Code {
	case http.StatusUnauthorized:
		return problem(Credential, "the cluster rejected the credential "+said, renewCredential)
	case http.StatusForbidden:
		return problem(Other, "the cluster forbids it "+said, "Check the cluster's authorizers and admission policies, and any gateway in front of it.")
	case http.StatusNotFound:
		return problem(NotFound, "the cluster does not serve it "+said,
			"Check the name, that its CustomResourceDefinition is installed, and the path in the kubeconfig's server.")
	case http.StatusTooManyRequests:
		return ofThrottling(status, said)
	case http.StatusLoopDetected:
		return problem(Loop, "the cluster's server is this proxy itself",
			"Give watchproxy a kubeconfig that points at the cluster, not the one that it wrote for consumers.")
	case http.StatusGatewayTimeout, http.StatusRequestTimeout:
		return problem(Timeout, "the server did not finish in time "+said, "Check the load on the API server and etcd.")
	case http.StatusServiceUnavailable, http.StatusBadGateway:
		return ofUnavailable(a, status, said)
	}
	return problem(Other, "the cluster answered with an error "+said, "If this lasts, read the API server's log.")
}

func ofThrottling(status metav1.Status, said string) Problem {
	if strings.Contains(status.Message, "storage is (re)initializing") {
		return problem(Unavailable, "the API server is still loading this resource "+said, "Wait a moment. If this lasts, read the API server's log.")
	}
	cause := "the cluster is throttling requests " + said
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		cause += fmt.Sprintf(" and asks for a pause of %d s", status.Details.RetryAfterSeconds)
	}
	return problem(Throttled, cause, "If this lasts, give the identity a FlowSchema with a larger share, or find the client that crowds it out.")
}

func ofUnavailable(a Attempt, status metav1.Status, said string) Problem {
	// These are the aggregator's words for a backend that is missing or can't be dialled.
	aggregated := status.Message == "service unavailable" || strings.HasPrefix(status.Message, "error trying to reach service")
	if match := groupVersionPath.FindStringSubmatch(a.Path); aggregated && match != nil {
		name := match[2] + "." + match[1]
		return problem(APIService, "the APIService "+name+" has no working backend "+said,
			"Mend its service, or delete it: `kubectl describe apiservice "+name+"`.")
	}
	if aggregated && a.Resource.Group != "" {
		return problem(APIService, "the APIService of "+a.Resource.Group+" has no working backend "+said,
			"Mend its service, or delete it: `kubectl get apiservices` shows which is not available.")
	}
	return problem(Unavailable, "the server is not ready "+said,
		"If this lasts, check the API server (`kubectl get --raw '/readyz?verbose'`) and the load balancer in front of it.")
}

// clip shortens a server's text, which may be a gateway's whole error page.
func clip(text string) string {
	const limit = 600
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
