package doctor

import (
	"context"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/status"
)

// checkPremises says what the proxy can rely on. One that fails is no fault: the proxy's answers stay right.
func (e *exam) checkPremises(ctx context.Context, premises cluster.Premises) {
	// The report has the outcomes.
	_, _ = premises.Check(ctx, status.TokensChecked)
	_, _ = premises.Check(ctx, status.RBACOnly)
	for _, p := range premises.Report() {
		finding := Finding{Check: string(p.Name), Level: LevelOK, Message: "Holds: " + p.Detail + ".", Cure: p.Cost}
		switch {
		case p.Name == status.Impersonation && e.As+e.entry.Config.Impersonate.UserName != "":
			continue // checkImpersonation says more
		case p.Name == status.Impersonation:
			finding.Message = "Not checked: " + p.Detail + ". --as USER checks one."
		case p.Cost != "":
			finding.Level, finding.Message = LevelNote, "Not relied on: "+p.Detail+"."
		}
		e.result.Findings = append(e.result.Findings, finding)
	}
}
