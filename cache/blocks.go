package cache

import (
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// newBlocks returns compressed blocks that are all dropped whenever the budget needs their memory.
func newBlocks(account *budget.Account) *wire.Blocks {
	var loan atomic.Pointer[budget.Loan]
	blocks := wire.NewBlocks(func(bytes int64) { loan.Load().Resize(bytes) })
	var borrow func()
	borrow = func() {
		loan.Store(account.Lend(budget.Spare, func() {
			borrow()
			blocks.Clear()
		}))
	}
	borrow()
	return blocks
}
