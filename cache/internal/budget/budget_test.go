package budget

import (
	"slices"
	"testing"
	"time"
)

// tenant records what the budget does to it.
type tenant struct {
	name           string
	budget         *Budget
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
func fill(t *testing.T, b *Budget) *[]string {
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
		b := New(maxBytes, 5)
		log := fill(t, b)
		b.Enforce()
		if !slices.Equal(*log, order[:steps]) || !b.Fits(0) {
			t.Errorf("a budget of %d did %q, and holds %d", maxBytes, *log, b.Bytes())
		}
	}
}

func TestAClaimDisplacesNothingThatIsInUse(t *testing.T) {
	b := New(100, 5)
	log := fill(t, b)
	claim := b.NewClaim()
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
	b := New(100, 5)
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
