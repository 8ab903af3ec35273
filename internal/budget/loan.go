package budget

import "time"

// Use says what it costs a consumer to lose a loan.
type Use bool

const (
	// Spare memory only saves work, as does the snapshot for a list's next page.
	Spare Use = false
	// Needed memory is being sent, and its loss ends the consumer's request.
	Needed Use = true
)

// Loan is memory that is held for one consumer, and that the budget can call in. It is safe for concurrent use.
type Loan struct {
	account *Account
	use     Use
	recall  func()
	began   time.Time

	// The budget's lock guards these.
	size int64
	over bool
}

// Lend returns a loan with no size. Recall, which is called at most once, must let go of the memory without waiting.
func (a *Account) Lend(use Use, recall func()) *Loan {
	return &Loan{account: a, use: use, recall: recall, began: time.Now()}
}

// Resize charges for the loan's present size. It evicts nobody, and does nothing once the loan is over.
func (l *Loan) Resize(size int64) { l.change(size, false) }

// Close ends the loan.
func (l *Loan) Close() { l.change(0, true) }

func (l *Loan) change(size int64, over bool) (wasOpen bool) {
	a := l.account
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if l.over {
		return false
	}
	a.Charge(size - l.size)
	a.lent.Add(size - l.size)
	l.size, l.over = size, over
	if size > 0 {
		a.loans[l] = struct{}{}
	} else {
		delete(a.loans, l)
	}
	return true
}

func (l *Loan) callIn() {
	if l.change(0, true) {
		l.recall()
	}
}
