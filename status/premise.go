package status

// PremiseName names a belief about a cluster that the proxy checks before it relies on it.
type PremiseName string

// The premises.
const (
	// SameAnswers is that all who may list a collection get the same list.
	SameAnswers PremiseName = "same-answers"
	// RBACOnly is that nothing but RBAC decides a read.
	RBACOnly PremiseName = "rbac-only"
	// TokensChecked is that a token which nobody issued is refused.
	TokensChecked PremiseName = "tokens-checked"
	// Impersonation is that Impersonate-* headers take effect.
	Impersonation PremiseName = "impersonation"
	// SameCluster is that printed URLs and issued tokens were made for this cluster, and not only for its name.
	SameCluster PremiseName = "same-cluster"
)

// PremiseState says whether a premise is relied on. Only one that is shown or assumed is.
type PremiseState string

// The states of a premise.
const (
	// PremiseUnchecked has not been needed yet, or its check got no answer.
	PremiseUnchecked PremiseState = "unchecked"
	PremiseShown     PremiseState = "shown"
	PremiseAssumed   PremiseState = "assumed"
	PremiseFailed    PremiseState = "failed"
)

// Premise is what is known of one premise.
type Premise struct {
	Name  PremiseName  `json:"name"`
	State PremiseState `json:"state"`
	// Detail is the evidence, in words.
	Detail string `json:"detail"`
	// Cost says what a failed premise takes away, and what can be done about it.
	Cost string `json:"cost,omitempty"`
}
