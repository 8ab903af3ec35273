package doctor

import (
	"errors"
	"testing"
)

func TestANameIsAFaultOnlyIfNoClusterHasIt(t *testing.T) {
	lacking := errors.New("it matches nothing")
	without := &exam{names: map[string]error{"gadgets": lacking, "gizmos": lacking}}
	with := &exam{names: map[string]error{"gadgets": nil}}
	without.reportNames([]*exam{without, with})
	with.reportNames([]*exam{without, with})
	got := without.result.Findings
	if len(got) != 2 || got[0].Level != LevelNote || got[1].Level != LevelFault || len(with.result.Findings) > 0 {
		t.Errorf("got %+v and %+v", got, with.result.Findings)
	}
}
