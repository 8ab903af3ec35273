package budget

import "testing"

func TestAPoolKeepsToItsLimit(t *testing.T) {
	pool := NewPool(100)
	first, second := pool.NewHold(), pool.NewHold()
	if !first.Take(70) || second.Take(31) || !second.Take(30) {
		t.Fatal("a pool of 100 bytes has room for more, or less")
	}
	first.Close()
	first.Close()
	if !second.Take(70) || second.Take(1) {
		t.Error("the room is not what was freed")
	}
}
