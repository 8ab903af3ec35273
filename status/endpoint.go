package status

// EndpointState is what the last check of an endpoint found.
type EndpointState string

// The states of an endpoint.
const (
	EndpointUnchecked EndpointState = "unchecked"
	EndpointReady     EndpointState = "ready"
	// EndpointUnready answers, but fails /readyz or requests.
	EndpointUnready EndpointState = "unready"
	EndpointDown    EndpointState = "down"
	// EndpointRefused is another cluster, or has a certificate that the cluster's CA doesn't vouch for.
	EndpointRefused EndpointState = "refused"
)

// Endpoint is one of the API servers that a cluster was given in place of its kubeconfig's server.
type Endpoint struct {
	URL   string        `json:"url"`
	State EndpointState `json:"state"`
	InUse bool          `json:"inUse"`
	// Error says why it is not ready.
	Error *Fault `json:"error,omitempty"`
}
