package budget

// Claim is the memory of a list that is under way. One goroutine uses it.
type Claim struct {
	budget *Budget
	size   int64
}

// NewClaim returns an empty claim.
func (b *Budget) NewClaim() *Claim { return &Claim{budget: b} }

// Grow charges more bytes, and reports whether they fit. It displaces nothing that is in use.
func (c *Claim) Grow(size int64) bool {
	c.size += size
	c.budget.Charge(size)
	return c.size <= c.budget.maxBytes && c.budget.freeSpare()
}

// Size is what the claim has charged.
func (c *Claim) Size() int64 { return c.size }

// Release gives the bytes back. The claim can grow again.
func (c *Claim) Release() {
	c.budget.Charge(-c.size)
	c.size = 0
}
