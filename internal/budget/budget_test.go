package budget

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// tenant records what the budget does to it.
type tenant struct {
	name           string
	budget         *Account
	state, history int64
	idleSince      time.Time
	log            *[]string
}

func (t *tenant) Size() int64          { return t.state + t.history }
func (t *tenant) IdleSince() time.Time { return t.idleSince }

func (t *tenant) Trim() {
	if t.history > 0 {
		*t.log = append(*t.log, "trim "+t.name)
		t.budget.Charge(-t.history)
		t.history = 0
	}
}

func (t *tenant) Evict(why Eviction) {
	*t.log = append(*t.log, map[Eviction]string{Idle: "stop ", TooLarge: "unshare "}[why]+t.name)
	t.budget.Charge(-t.Size())
	t.state, t.history = 0, 0
}

// fill admits tenants that hold 100 bytes together.
func fill(t *testing.T, b *Account) *[]string {
	log := new([]string)
	for _, each := range []*tenant{
		{name: "newer", state: 10, idleSince: time.Unix(3, 0)},
		{name: "older", state: 10, idleSince: time.Unix(2, 0)},
		{name: "empty", idleSince: time.Unix(1, 0)},
		{name: "small", state: 20, history: 20},
		{name: "large", state: 40},
	} {
		each.budget, each.log = b, log
		if !b.Admit(each) {
			t.Fatalf("%s was not admitted", each.name)
		}
		b.Charge(each.Size())
	}
	return log
}

func TestIdleTenantsGoFirstThenHistoryThenTheLargest(t *testing.T) {
	order := []string{"stop older", "stop newer", "trim small", "unshare large"}
	for maxBytes, steps := range map[int64]int{100: 0, 90: 1, 80: 2, 60: 3, 59: 4} {
		b := New(maxBytes, 5).NewAccount()
		log := fill(t, b)
		b.Enforce()
		if !slices.Equal(*log, order[:steps]) || b.Bytes() > maxBytes {
			t.Errorf("a budget of %d did %q, and holds %d", maxBytes, *log, b.Bytes())
		}
	}
}

func TestAClaimDisplacesNothingThatIsInUse(t *testing.T) {
	b := New(100, 5).NewAccount()
	log := fill(t, b)
	claim := b.NewLoad("pods")
	if !claim.Grow(40) || claim.Grow(1) {
		t.Errorf("40 bytes should fit, and no more; the budget holds %d", b.Bytes())
	}
	b.Enforce()
	claim.Release()
	if slices.Contains(*log, "unshare large") || b.Bytes() != 60 {
		t.Errorf("the budget did %q, and holds %d", *log, b.Bytes())
	}
}

func TestOnlyIdleTenantsGiveUpTheirPlaces(t *testing.T) {
	b := New(100, 5).NewAccount()
	log := fill(t, b)
	if b.Admit(&tenant{}) {
		t.Error("a sixth tenant was admitted")
	}
	admitted := 0
	for b.FreePlace() && b.Admit(&tenant{}) {
		admitted++
	}
	if want := []string{"stop empty", "stop older", "stop newer"}; admitted != 3 || !slices.Equal(*log, want) {
		t.Errorf("%d were admitted after %q, want %q", admitted, *log, want)
	}
}

func TestALoadTakesFreeRoomOrItsShare(t *testing.T) {
	for maxBytes, want := range map[int64]struct {
		loaded int64
		log    []string
	}{
		300: {200, nil}, // all that is free
		200: {100, nil},
		160: {80, []string{"stop older", "stop newer"}},
		120: {60, []string{"stop older", "stop newer", "trim small"}},
		100: {80, []string{"stop older", "stop newer", "trim small", "unshare large"}},
	} {
		b := New(maxBytes, 9)
		log, claim := fill(t, b.NewAccount()), b.NewAccount().NewLoad("pods")
		for claim.Grow(10) {
			if b.Bytes() > maxBytes {
				t.Fatalf("a budget of %d holds %d", maxBytes, b.Bytes())
			}
		}
		if claim.Size() != want.loaded || !slices.Equal(*log, want.log) {
			t.Errorf("a budget of %d gave %d after %q, want %v", maxBytes, claim.Size(), *log, want)
		}
	}
}

func TestGrowthIsTakenBackFromTheClusterThatIsPastItsShare(t *testing.T) {
	b := New(220, 9)
	modest, greedy := b.NewAccount(), b.NewAccount()
	log := fill(t, modest)
	large := &tenant{name: "greedy", budget: greedy, state: 130, log: log}
	greedy.Admit(large)
	greedy.Charge(large.Size())
	modest.Enforce()
	if want := []string{"unshare greedy"}; !slices.Equal(*log, want) {
		t.Errorf("the budget did %q, want %q", *log, want)
	}
}

func TestALoadThatDidNotFitWaitsEverLongerAndDisplacesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100, 9)
		other, a := b.NewAccount(), b.NewAccount()
		log := fill(t, other)
		a.NoteOversize("pods", 60)
		for pause := FirstOversizePause; pause <= maxOversizePause; pause *= 2 {
			time.Sleep(pause - time.Second)
			early := a.MayLoad("pods")
			time.Sleep(time.Second)
			if early || !a.MayLoad("pods") || a.NewLoad("pods").Grow(1) || len(*log) > 0 {
				t.Fatalf("at a pause of %s: early %t, and the budget did %q", pause, early, *log)
			}
		}
		other.Charge(-75)
		if !a.MayLoad("pods") || !a.MayLoad("nodes") {
			t.Error("a load waits although there is room")
		}
	})
}

func TestLoansAreCalledInByWhatTheirLossCosts(t *testing.T) {
	order := []string{"spare", "stop older", "stop newer", "trim small", "needed", "unshare large"}
	for maxBytes, steps := range map[int64]int{140: 0, 120: 1, 100: 3, 80: 4, 60: 5} {
		a := New(maxBytes, 5).NewAccount()
		log := fill(t, a)
		for name, use := range map[string]Use{"spare": Spare, "needed": Needed} {
			a.Lend(use, func() { *log = append(*log, name) }).Resize(20)
		}
		a.Enforce()
		if !slices.Equal(*log, order[:steps]) || a.Bytes() != maxBytes {
			t.Errorf("a budget of %d did %q, and holds %d", maxBytes, *log, a.Bytes())
		}
	}
}

func TestAccountsAndTenantsCostTheirPlacesUntilTheyGo(t *testing.T) {
	b := New(1000, 10)
	b.ChargeForPlaces(80)
	a, one := b.NewAccount(), &tenant{}
	if a.Admit(one); b.Bytes() != (accountPlaces+1)*50 {
		t.Errorf("%d bytes are charged", b.Bytes())
	}
	for range 2 {
		a.Leave(one)
		a.Close()
	}
	if b.Bytes() != 0 {
		t.Errorf("%d bytes are left", b.Bytes())
	}
}
