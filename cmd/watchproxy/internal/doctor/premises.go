package doctor

import (
	"context"
	"net/http"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/status"
)

// madeUpUser stands for any user. The proxy needs no right to act as it: a refusal shows that the header arrived.
const madeUpUser = "watchproxy-doctor"

// checkPremises says what the proxy can rely on. One that fails is no fault: the proxy's answers stay right.
func (e *exam) checkPremises(ctx context.Context, upstream *cluster.Cluster, premises cluster.Premises) {
	// The report has the outcomes.
	_, _ = premises.Check(ctx, status.TokensChecked)
	_, _ = premises.Check(ctx, status.RBACOnly)
	upstream.Mark(ctx)
	namesUser := e.As+e.entry.Config.Impersonate.UserName != ""
	// An API server never ignores impersonation, and its audit log is spared the attempt.
	isAPIServer := upstream.Premises(nil).Holds(status.SameAnswers)
	if !namesUser && !isAPIServer && upstream.HasCredential() {
		_, _ = premises.CheckImpersonation(ctx, "", http.Header{"Impersonate-User": {madeUpUser}})
	}
	for _, p := range premises.Report() {
		finding := Finding{Check: string(p.Name), Level: LevelOK, Message: "Holds: " + p.Detail + ".", Cure: p.Cost}
		switch {
		case p.Name == status.Impersonation && namesUser:
			continue // checkImpersonation says more
		case p.Name == status.Impersonation && isAPIServer:
			finding.Message = "Holds: TLS ends in an API server. --as USER checks the right to act as a user."
		case p.Name == status.Impersonation && p.State == status.PremiseUnchecked:
			finding.Level, finding.Message = LevelNote, "Not checked: "+p.Detail+". --as USER checks one."
		case p.Cost != "":
			finding.Level, finding.Message = LevelNote, "Not relied on: "+p.Detail+"."
		}
		e.result.Findings = append(e.result.Findings, finding)
	}
}
