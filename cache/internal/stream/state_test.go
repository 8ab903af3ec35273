package stream

import "testing"

func TestEachOutcomeLeadsWhereTheManualSays(t *testing.T) {
	for _, row := range []struct {
		from    state
		outcome outcome
		to      state
	}{
		{listing, succeeded, watching},
		{listing, failed, backoffBeforeList},
		{listing, refused, unsharedBeforeList},
		{listing, abandoned, unsharedBeforeList},
		{verifying, succeeded, watching},
		{verifying, failed, backoffBeforeVerify},
		{verifying, outdated, backoffBeforeList},
		{verifying, contradicted, backoffBeforeList},
		{verifying, refused, unsharedBeforeList},
		{watching, watchOver, verifying},
		{watching, bookmarkWanted, watchingBriefly},
		{watching, failed, backoffBeforeVerify},
		{watching, outdated, backoffBeforeList},
		{watching, contradicted, backoffBeforeList},
		{watching, refused, unsharedBeforeProbe},
		{watching, abandoned, unsharedBeforeList},
		{watchingBriefly, watchOver, verifying},
		{watchingBriefly, bookmarkWanted, watchingBriefly},
		{watchingBriefly, refused, unsharedBeforeProbe},
		{probing, succeeded, listing},
		{probing, failed, unsharedBeforeProbe},
		{probing, refused, unsharedBeforeProbe},
		{backoffBeforeList, succeeded, listing},
		{backoffBeforeVerify, succeeded, verifying},
		{backoffBeforeVerify, outdated, backoffBeforeList},
		{unsharedBeforeList, succeeded, listing},
		{unsharedBeforeProbe, succeeded, probing},
	} {
		if got := next(row.from, row.outcome); got != row.to {
			t.Errorf("state %d with outcome %d leads to %d, want %d", row.from, row.outcome, got, row.to)
		}
	}
}

func TestEveryWayBackToAListPassesAWaitAndEveryStateCanEnd(t *testing.T) {
	for s := listing; s < stopped; s++ {
		for o := succeeded; o <= ended; o++ {
			// A probe itself follows a wait.
			waited := o == succeeded && (s == backoffBeforeList || s == unsharedBeforeList || s == probing)
			if (next(s, o) == listing) != waited || (next(s, o) == stopped) != (o == ended) {
				t.Errorf("state %d with outcome %d leads to %d", s, o, next(s, o))
			}
		}
	}
}
