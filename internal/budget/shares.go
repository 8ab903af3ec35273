package budget

import (
	"container/list"
	"sync"
	"time"
)

const (
	// sureParts says how much a user is sure of: a third of the room, or an equal share if that is less. Past that it
	// gets only what is free, so a newcomer can't take half from a user who has long had most.
	sureParts = 3
	// unprovenParts says the same of all unproven users together, since anybody can make up more of them.
	unprovenParts = 16
	// reserveParts says how much is kept for modest users, so that they seldom have to end another's request.
	reserveParts = 16
	// modestParts says how much a user may hold and count as modest.
	modestParts = 64
)

// User is whom memory is charged to.
type User struct {
	Name string
	// Lane sets some of a user's requests apart, as those of another user.
	Lane string
	// Unproven is set until a cluster has accepted the credential.
	Unproven bool
}

// Holder is what holds a Part. Its first two methods are called under a lock, and must take none.
type Holder interface {
	// MayEnd is false while ending it could lose the outcome of a write.
	MayEnd() bool
	// IsStalled reports whether its consumer has kept it waiting for a while.
	IsStalled() bool
	// End makes it let go of its memory, and doesn't wait for that.
	End()
}

// Shares is memory that users compete for. It is safe for concurrent use.
//
// A user may have nearly all of it while nobody else wants any. When it is full, a user who has little gets room
// from the one who has most, whose newest holder is ended. With room for 90:
//
//	a holds 84, and is refused more;  b takes 30, and a is left with 54;  b is refused more
type Shares struct {
	size int64
	// minAge is how long a holder has before it may be ended.
	minAge time.Duration
	// lender, which may be nil, has free room that is used once size is.
	lender *Budget
	// payer, which may be nil, counts all that is used.
	payer *Budget
	// maxPart, if set, is the most that a part may have.
	maxPart int64

	mu    sync.Mutex
	users map[User]*share
	// unproven and borrowed are parts of used.
	used, unproven, borrowed int64
	arrivals                 uint64
	queues
}

// share is one user's memory. It exists while the user holds some, or waits for some.
type share struct {
	User
	arrival uint64
	// served is what the count of arrivals was when a wait of the user's last succeeded.
	served uint64
	held   int64
	// parts are those that have a size, and waiting those that want more. Each has the oldest first.
	parts, waiting list.List
}

// NewShares is for memory that is held briefly, so that it is worth waiting for. No holder is ended before minAge.
func NewShares(size int64, minAge time.Duration) *Shares {
	return &Shares{size: size, minAge: minAge, users: map[User]*share{}, queues: queues{queued: map[*share]struct{}{}}}
}

// NewLastingShares is for memory that may be held for hours. Past its size it takes what the budget has free,
// up to half of the budget.
func (b *Budget) NewLastingShares(size int64) *Shares {
	s := NewShares(size, 0)
	s.lender = b
	return s
}

// NewListShares is for lists that are held whole, and grow as they arrive. Their bytes count in the budget.
//
// A part may have half of the size, and each user is sure of as much.
func (b *Budget) NewListShares(size int64, minAge time.Duration) *Shares {
	s := NewShares(size, minAge)
	s.payer, s.maxPart = b, max(size/2, 1)
	return s
}

// Bytes is what has been charged.
func (s *Shares) Bytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// Part is one holder's memory. It is safe for concurrent use.
type Part struct {
	shares *Shares
	holder Holder

	// The lock of shares guards the rest. place is nil while size is zero.
	user  User
	size  int64
	began time.Time
	place *list.Element
	wait  *wait
	over  bool
}

// NewPart returns a part with no size, which the caller must close.
func (s *Shares) NewPart(user User, holder Holder) *Part {
	return &Part{shares: s, user: user, holder: holder}
}

// Take adds bytes to the part at once, or reports false.
func (p *Part) Take(size int64) (taken bool) {
	p.shares.update(func(ended *[]Holder) {
		if taken = !p.over && !p.isTooLargeLocked(size) && p.shares.makeRoomLocked(p, size, ended); taken {
			p.resizeLocked(p.size + size)
		}
	})
	return taken
}

// Free gives some of the bytes back.
func (p *Part) Free(size int64) {
	p.shares.update(func(*[]Holder) { p.resizeLocked(max(0, p.size-size)) })
}

// Close gives all the bytes back, and ends a wait. The part takes no more.
func (p *Part) Close() { p.shares.update(func(*[]Holder) { p.closeLocked() }) }

// Move charges a part that is not waiting to another user, whatever that one holds.
func (p *Part) Move(to User) {
	p.shares.update(func(*[]Holder) {
		if size := p.size; to != p.user && p.wait == nil {
			p.resizeLocked(0)
			p.user = to
			p.resizeLocked(size)
		}
	})
}

// EndStalled ends the holders that are stalled, and returns their number.
func (s *Shares) EndStalled() (count int) {
	s.update(func(ended *[]Holder) {
		for _, user := range s.users {
			for place := user.parts.Front(); place != nil; {
				p := place.Value.(*Part)
				if place = place.Next(); p.holder.IsStalled() && p.holder.MayEnd() {
					p.closeLocked()
					*ended, count = append(*ended, p.holder), count+1
				}
			}
		}
	})
	return count
}

// update makes a change, serves those who wait, and then ends the holders that have lost their parts.
func (s *Shares) update(change func(ended *[]Holder)) {
	var ended []Holder
	s.mu.Lock()
	change(&ended)
	s.dispatchLocked(&ended)
	s.mu.Unlock()
	for _, holder := range ended {
		holder.End()
	}
}

func (s *Shares) limitLocked() int64 {
	switch {
	case s.lender != nil:
		return s.size + min(s.lender.maxBytes/2, s.borrowed+max(0, s.lender.free()))
	case s.payer != nil:
		// Open requests may have half of the budget, which can't be evicted either, and one list may pass the limit.
		return max(s.maxPart, s.size-(s.payer.common.Load()-s.used)/2)
	default:
		return s.size
	}
}

// makeRoomLocked reports whether a part may grow. What it takes from a holder counts as free at once.
func (s *Shares) makeRoomLocked(p *Part, size int64, ended *[]Holder) bool {
	var held int64
	if user := s.users[p.user]; user != nil {
		held = user.held
	}
	limit := s.limitLocked()
	ceiling := limit
	if isModest := held == 0 || held+size <= limit/modestParts; !isModest && p.size == 0 {
		ceiling -= limit / reserveParts
	}
	for s.used+size > ceiling {
		loser := s.findLoserLocked(p.user, held, size)
		if loser == nil {
			return false
		}
		loser.closeLocked()
		*ended = append(*ended, loser.holder)
	}
	return true
}

// findLoserLocked returns the part that must go for a user to have more, or nil.
func (s *Shares) findLoserLocked(asker User, held, size int64) (loser *Part) {
	limit := s.limitLocked()
	if held > 0 && held+size > max(limit/sureParts, s.maxPart) {
		return nil
	}
	tooManyUnproven := s.unproven > limit/unprovenParts
	var fullest *share
	for _, user := range s.users {
		if user.User == asker || fullest != nil && !user.goesBefore(fullest, tooManyUnproven) {
			continue
		}
		// A stalled holder is of use to nobody, so a smaller lead is enough to end it.
		leads, leadsAfter := user.held > held, user.held > held+size
		switch {
		case asker.Unproven && user.Unproven:
			leadsAfter = user.held >= held+size // or idle connections would keep new ones out
		case asker.Unproven && tooManyUnproven:
			continue
		case user.Unproven && tooManyUnproven:
			leads, leadsAfter = true, true
		}
		if !leads {
			continue
		}
		if p := s.newestToEndLocked(user, !leadsAfter); p != nil {
			fullest, loser = user, p
		}
	}
	return loser
}

func (u *share) goesBefore(other *share, unprovenFirst bool) bool {
	switch {
	case unprovenFirst && u.Unproven != other.Unproven:
		return u.Unproven
	case u.held != other.held:
		return u.held > other.held
	default:
		return u.arrival < other.arrival
	}
}

func (s *Shares) newestToEndLocked(user *share, onlyStalled bool) *Part {
	for place := user.parts.Back(); place != nil; place = place.Prev() {
		p := place.Value.(*Part)
		// Work that has just begun is always the smaller, so a crowd would end each other's in turn, and none would
		// finish. Where they can wait, each user keeps one part that leaves room for another's.
		mustStall := onlyStalled || s.minAge > 0 && place.Prev() == nil && p.size <= s.limitLocked()/2
		// Time that it has spent waiting for room is not its own doing. But one user's lists could fill the room and
		// wait, and be let through one by one. None of those has been sent anything, so it loses little.
		isDue := p.wait == nil && time.Since(p.began) >= s.minAge || p.wait != nil && s.maxPart > 0 && place.Prev() != nil
		if isDue && p.holder.MayEnd() && (!mustStall || p.holder.IsStalled()) {
			return p
		}
	}
	return nil
}

func (s *Shares) shareLocked(user User) *share {
	if s.users[user] == nil {
		s.arrivals++
		s.users[user] = &share{User: user, arrival: s.arrivals}
	}
	return s.users[user]
}

func (s *Shares) forgetIfEmptyLocked(user *share) {
	if user.held == 0 && user.waiting.Len() == 0 {
		delete(s.users, user.User)
	}
}

func (p *Part) isTooLargeLocked(more int64) bool {
	return p.shares.maxPart > 0 && p.size+more > p.shares.maxPart
}

func (p *Part) resizeLocked(size int64) {
	s, delta := p.shares, size-p.size
	if delta == 0 {
		return
	}
	user := s.shareLocked(p.user)
	switch {
	case p.size == 0:
		p.place, p.began = user.parts.PushBack(p), time.Now()
	case size == 0:
		user.parts.Remove(p.place)
		p.place = nil
	}
	if p.wait != nil {
		s.blocked += delta
	}
	p.size, user.held, s.used = size, user.held+delta, s.used+delta
	if user.Unproven {
		s.unproven += delta
	}
	if s.payer != nil {
		s.payer.Charge(delta)
	}
	if borrowed := max(0, s.used-s.size); s.lender != nil && borrowed != s.borrowed {
		s.lender.Charge(borrowed - s.borrowed)
		s.borrowed = borrowed
	}
	s.forgetIfEmptyLocked(user)
}

func (p *Part) closeLocked() {
	p.endWaitLocked(ErrClosed)
	p.resizeLocked(0)
	p.over = true
}
