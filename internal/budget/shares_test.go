package budget

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type fakeHolder struct {
	*Part
	isWrite, isStalled bool
	ended              atomic.Bool
}

func (h *fakeHolder) MayEnd() bool    { return !h.isWrite }
func (h *fakeHolder) IsStalled() bool { return h.isStalled }
func (h *fakeHolder) End()            { h.ended.Store(true) }

func newHolder(s *Shares, user User) *fakeHolder {
	h := &fakeHolder{}
	h.Part = s.NewPart(user, h)
	return h
}

// flood takes parts of 10 until one is refused.
func flood(s *Shares, user User) (holders []*fakeHolder) {
	for h := newHolder(s, user); h.Take(10); h = newHolder(s, user) {
		holders = append(holders, h)
	}
	return holders
}

func expectLeft(t *testing.T, what string, holders []*fakeHolder, want int) {
	t.Helper()
	left := 0
	for _, h := range holders {
		if !h.ended.Load() {
			left++
		}
	}
	if left != want {
		t.Errorf("%s has %d parts, want %d", what, left, want)
	}
}

func TestAUserHasNearlyAllUntilOthersWantTheirShares(t *testing.T) {
	s := NewShares(9600, 0)
	first := flood(s, User{Name: "first"})
	expectLeft(t, "a lone user", first, 900)
	if lease := newHolder(s, User{Name: "first", Lane: "lease"}); lease.Take(10) {
		lease.Close()
	} else {
		t.Error("a user's other lane was refused")
	}
	expectLeft(t, "beside a modest user, the first", first, 900)

	second := flood(s, User{Name: "second"})
	expectLeft(t, "a second user", second, 320)
	expectLeft(t, "the first one's oldest", first[:580], 580)
	expectLeft(t, "the first, asking again,", flood(s, User{Name: "first"}), 0)

	third := flood(s, User{Name: "third"})
	for name, holders := range map[string][]*fakeHolder{"first": first, "second": second, "third": third} {
		if held := s.users[User{Name: name}].held; held < 2990 || held > 3010 {
			t.Errorf("the %s of three holds %d, in %d parts", name, held, len(holders))
		}
	}
}

func TestMadeUpUsersTakeLittleFromAProvenOneAndKeepNoNewcomerOut(t *testing.T) {
	s := NewShares(9600, 0)
	proven := flood(s, User{Name: "proven"})
	var strangers []*fakeHolder
	for i := range 2000 {
		strangers = append(strangers, newHolder(s, User{Name: fmt.Sprint(i), Unproven: true}))
		if !strangers[i].Take(10) {
			t.Fatalf("stranger %d was refused", i)
		}
	}
	expectLeft(t, "the proven user", proven, 899)
	expectLeft(t, "the newest strangers", strangers[1939:], 61)

	strangers[1999].Move(User{Name: "newcomer"})
	if s.unproven != 600 || s.users[User{Name: "newcomer"}].held != 10 {
		t.Errorf("after a move, %d bytes are unproven", s.unproven)
	}
}

func TestAWriteThatWasSentIsNeverEnded(t *testing.T) {
	s := NewShares(960, 0)
	writes := flood(s, User{Name: "writer"})
	for _, h := range writes {
		h.isWrite, h.isStalled = true, true
	}
	flood(s, User{Name: "other"})
	s.EndStalled()
	expectLeft(t, "the writer", writes, 90)
}

func TestOnlyStalledHoldersAreEndedForWantOfMemory(t *testing.T) {
	s := NewShares(960, 0)
	holders := flood(s, User{})
	holders[3].isStalled, holders[4].isStalled = true, true
	if count := s.EndStalled(); count != 2 || s.Bytes() != 880 || holders[3].Take(1) {
		t.Errorf("%d were ended, and %d bytes are left", count, s.Bytes())
	}
	expectLeft(t, "the user", holders, 88)
}

func TestLastingSharesBorrowOnlyWhatTheBudgetHasFree(t *testing.T) {
	for cached, want := range map[int64]int{0: 150, 840: 90, 1000: 75} {
		b := New(1000, 1)
		b.NewAccount().Charge(cached)
		holders := flood(b.NewLastingShares(map[int64]int64{0: 1100, 840: 800, 1000: 800}[cached]), User{})
		expectLeft(t, fmt.Sprint("beside ", cached, ", a user"), holders, want)
		if cached < 1000 && b.Bytes() == cached || b.Bytes() > 1000 {
			t.Errorf("beside %d the budget counts %d", cached, b.Bytes())
		}
		for _, h := range holders {
			h.Close()
		}
		if b.Bytes() != cached {
			t.Errorf("%d bytes were not given back", b.Bytes()-cached)
		}
	}
}

func TestAWaiterTakesRoomOnlyFromThoseWhoHaveHadTheirTime(t *testing.T) {
	const minAge = 2 * time.Second
	for name, c := range map[string]struct {
		users     int
		isStalled bool
		want      time.Duration
	}{
		"one slow user has all":  {1, false, minAge},
		"each slow user has one": {4, false, time.Minute},
		"each has one, unread":   {4, true, minAge},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, began := NewShares(43, minAge), time.Now()
			for i := range 4 {
				h := newHolder(s, User{Name: fmt.Sprint(i % c.users)})
				h.isStalled = c.isStalled
				_ = h.Await(t.Context(), 10)
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			err := newHolder(s, User{Name: "polite"}).Await(ctx, 10)
			if took := time.Since(began); took != c.want || (err == nil) != (c.want == minAge) {
				t.Errorf("%s: got %v after %s", name, err, took)
			}
		})
	}
}

func TestWorkThatNeedsMostOfTheRoomGetsItOnlyFromAStalledHolder(t *testing.T) {
	for _, isStalled := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := NewShares(100, time.Second)
			other, large := newHolder(s, User{Name: "other"}), newHolder(s, User{Name: "polite"})
			other.isStalled = isStalled
			other.Take(40)
			large.Take(50)
			next := newHolder(s, User{Name: "other"})
			go func() { // it is first in the queue
				defer next.Close()
				_ = next.Await(t.Context(), 40)
			}()
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			if err := large.Await(ctx, 20); (err == nil) != isStalled || other.ended.Load() != isStalled {
				t.Errorf("beside a holder that has stalled (%t), got %v", isStalled, err)
			}
		})
	}
}

func TestANewcomerWaitsForOneOfALongQueueAndNotForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := NewShares(100, time.Hour), time.Now()
		var queue sync.WaitGroup
		for range 20 {
			queue.Go(func() {
				h := newHolder(s, User{Name: "careless"})
				defer h.Close()
				_ = h.Await(t.Context(), 80)
				time.Sleep(time.Second)
			})
		}
		synctest.Wait()
		polite := newHolder(s, User{Name: "polite"})
		if err := polite.Await(t.Context(), 80); err != nil || time.Since(began) > 2*time.Second {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		polite.Close()
		queue.Wait()
	})
}

func TestAHolderIsNotEndedForTheTimeThatItHasWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewShares(100, time.Second)
		write, growing := newHolder(s, User{Name: "writer"}), newHolder(s, User{Name: "polite"})
		write.isWrite = true
		write.Take(50)
		growing.Take(45)
		go func() { _ = growing.Await(t.Context(), 30) }()
		time.Sleep(time.Minute)
		newHolder(s, User{Name: "other"}).Take(10)
		write.Close()
		newHolder(s, User{Name: "another"}).Take(30)
		if growing.ended.Load() || s.Bytes() != 75 {
			t.Errorf("ended: %t, and %d bytes are held", growing.ended.Load(), s.Bytes())
		}
	})
}

func TestAListGetsRoomFromAUserWhoHasSeveralOrHasStalled(t *testing.T) {
	const minAge = 2 * time.Second
	for name, c := range map[string]struct {
		users, lists, wantLeft int
		isStalled              bool
	}{
		"one user reads four slowly":    {1, 4, 2, false},
		"two users each read one":       {2, 2, 2, false},
		"two users each leave one idle": {2, 2, 1, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := New(2000, 1)
			s := b.NewListShares(1000, minAge)
			var slow []*fakeHolder
			for i := range c.lists {
				slow = append(slow, newHolder(s, User{Name: fmt.Sprint(i % c.users)}))
				slow[i].isStalled = c.isStalled
				_ = slow[i].Await(t.Context(), 10)
				_ = slow[i].Await(t.Context(), int64(1000/c.lists-10))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			polite := newHolder(s, User{Name: "polite"})
			var err error
			for got := 0; got < 500 && err == nil; got += 50 {
				err = polite.Await(ctx, 50)
			}
			expectLeft(t, name, slow, c.wantLeft)
			if (err == nil) != (c.wantLeft < c.lists) || b.Bytes() != 1000 {
				t.Errorf("%s: got %v, and the budget counts %d", name, err, b.Bytes())
			}
			if polite.Take(501) || !errors.Is(polite.Await(t.Context(), 501), ErrTooLarge) {
				t.Errorf("%s: a list may have more than half", name)
			}
		})
	}
}

func TestAUsersListsThatFillTheRoomAndWaitGiveWayAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(2000, 1).NewListShares(1000, time.Hour)
		var lists []*fakeHolder
		for range 10 {
			list := newHolder(s, User{Name: "careless"})
			_ = list.Take(10) && list.Take(90)
			lists = append(lists, list)
		}
		for _, list := range lists {
			go func() { _ = list.Await(t.Context(), 100) }()
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := newHolder(s, User{Name: "polite"}).Await(ctx, 50); err != nil || lists[0].ended.Load() {
			t.Errorf("the polite user got %v, and the other's oldest was ended: %t", err, lists[0].ended.Load())
		}
	})
}

func TestListsLeaveRoomForWhatOpenRequestsHaveBorrowed(t *testing.T) {
	b := New(6400, 1)
	lists := b.NewListShares(3200, time.Hour)
	flood(b.NewLastingShares(0), User{})
	expectLeft(t, "beside 3,000 borrowed bytes, a user", flood(lists, User{}), 159)
}

func TestACrowdThatGrowsBitByBitAllFinishesNearTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, step, maxSteps = 1000, 50, 30 // some need more than there is
		s, random := NewShares(size, time.Hour), rand.New(rand.NewPCG(1, 0))
		var crowd sync.WaitGroup
		var finished, left atomic.Int64
		for i := range 300 {
			h, steps := newHolder(s, User{Name: fmt.Sprint(random.IntN(7))}), 1+random.IntN(maxSteps)
			pause, patience := time.Duration(random.IntN(9))*time.Millisecond, time.Hour
			if i%10 == 0 {
				patience = time.Duration(random.IntN(100)) * time.Millisecond
			}
			crowd.Go(func() {
				defer h.Close()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				for range steps {
					if err := h.Await(ctx, step); err != nil {
						if left.Add(1); patience == time.Hour || !errors.Is(err, context.DeadlineExceeded) {
							t.Errorf("a wait ended with %v", err)
						}
						return
					}
					if used := s.Bytes(); used > size+step*maxSteps {
						t.Errorf("%d bytes are in use", used)
					}
					time.Sleep(pause)
				}
				finished.Add(1)
			})
		}
		crowd.Wait()
		s.update(func(*[]Holder) {
			if finished.Load() < 270 || left.Load() == 0 || s.used+s.blocked != 0 || len(s.users)+len(s.queued)+s.growing.Len() > 0 {
				t.Errorf("%d finished, %d gave up, and %d bytes of %d users are left", finished.Load(), left.Load(), s.used, len(s.users))
			}
		})
	})
}
