package budget

import "testing"

func TestAPoolKeepsToItsOwnLimitAndCountsInTheBudget(t *testing.T) {
	b := New(1000, 1)
	pool := b.NewPool(100)
	first, second := pool.NewHold(), pool.NewHold()
	if !first.Take(70) || second.Take(31) || !second.Take(30) || b.Bytes() != 100 {
		t.Fatalf("a pool of 100 bytes has charged %d", b.Bytes())
	}
	first.Free(20)
	if !second.Take(20) || second.Take(1) {
		t.Error("the room is not what was freed")
	}
	first.Close()
	second.Close()
	if b.Bytes() != 0 || !pool.NewHold().Take(100) {
		t.Errorf("closed holds left %d bytes charged, or the pool short", b.Bytes())
	}
}
