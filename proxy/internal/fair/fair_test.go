package fair

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

const mib = 1 << 20

func list(user string) Job { return Job{Work: status.WorkList, Size: mib, User: user} }

// attempt is a job that runs until finish is called, or its test ends.
type attempt struct {
	finish context.CancelFunc
	begun  atomic.Bool
	err    atomic.Pointer[error]
}

func start(t *testing.T, s *Scheduler, job Job, count int) (attempts []*attempt) {
	for range count {
		ctx, finish := context.WithCancel(t.Context())
		a := &attempt{finish: finish}
		attempts = append(attempts, a)
		go func() {
			release, err := s.Admit(ctx, job)
			if err != nil {
				a.err.Store(&err)
				return
			}
			a.begun.Store(true)
			<-ctx.Done()
			release()
			release()
		}()
		synctest.Wait()
	}
	return attempts
}

func (a *attempt) refusal() string {
	if err := a.err.Load(); err != nil {
		if refused, ok := errors.AsType[*Refusal](*err); ok {
			return refused.Error()
		}
	}
	return ""
}

func expectBegun(t *testing.T, what string, attempts []*attempt, want int) {
	t.Helper()
	synctest.Wait()
	begun := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return !a.begun.Load() })
	if len(begun) != want {
		t.Errorf("%s: %d have begun, want %d", what, len(begun), want)
	}
}

func TestAUserWhoReadsNothingHoldsUpNobodyElseAndSeatsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(NewPool())
		expectBegun(t, "one user's lists", start(t, s, list("greedy"), 100), sharedSeats)
		var others []*attempt
		for i := range maxSeats {
			others = append(others, start(t, s, list(fmt.Sprint("user-", i)), 1)...)
		}
		expectBegun(t, "other users' lists", others, maxSeats-sharedSeats)
		others[0].finish()
		expectBegun(t, "after one has ended", others, maxSeats-sharedSeats+1)
	})
}

func TestUsersWhoAllWaitGetEqualBytesHoweverManyJobsTheySend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(NewPool())
		ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
		defer stop()
		var loops sync.WaitGroup
		served := make([]atomic.Int64, 3)
		for i, user := range []struct{ loops, size int }{{400, mib}, {20, mib}, {20, 10 * mib}} {
			for range user.loops {
				loops.Go(func() {
					for ctx.Err() == nil {
						release, err := s.Admit(ctx, Job{Work: status.WorkList, Size: user.size, User: fmt.Sprint(i)})
						if err == nil {
							time.Sleep(time.Duration(user.size/mib) * 20 * time.Millisecond)
							served[i].Add(int64(user.size))
							release()
						}
					}
				})
			}
		}
		loops.Wait()
		for i := range served {
			if share := float64(served[i].Load()) / float64(served[0].Load()); share < 0.9 || share > 1.1 {
				t.Errorf("user %d got %.2f times the bytes of the first", i, share)
			}
		}
	})
}

func TestAJobIsRefusedAtOnceByAFullQueueAndOtherwiseAfterItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(NewPool())
		hurried := list("a")
		hurried.Timeout = 4 * time.Second
		all := slices.Concat(start(t, s, list("a"), sharedSeats+maxWaiting-1), start(t, s, hurried, 2))
		start(t, s, list("b"), 2)
		want := status.Queue{
			Work: status.WorkList, Running: sharedSeats + 1, Waiting: maxWaiting + 1, BusiestUser: "a",
			Refused: 1, LastRefusedUser: "a",
		}
		if got := s.Report(); !slices.Equal(got, []status.Queue{want}) {
			t.Errorf("the report is %+v, want %+v", got, want)
		}

		for _, step := range []struct {
			after   time.Duration
			job     int
			message string
			refused uint64
		}{
			{0, len(all) - 1, "500 of that user's", 1},
			{2 * time.Second, len(all) - 2, "waited for 2s", 2},
			{maxWait - 2*time.Second, sharedSeats, "waited for 15s", maxWaiting + 1},
		} {
			time.Sleep(step.after)
			synctest.Wait()
			got, refused := all[step.job].refusal(), s.Report()[0].Refused
			if !strings.Contains(got, step.message) || refused != step.refused {
				t.Errorf("want %q and %d refusals, got %q and %d", step.message, step.refused, got, refused)
			}
		}
	})
}

func TestClustersShareOnlyTheSeatsForTheProxysOwnWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := NewPool()
		slow, other := NewScheduler(shared), NewScheduler(shared)
		watch := Job{Work: status.WorkDedicatedWatch, User: "admin"}
		start(t, slow, watch, 100)
		expectBegun(t, "the slow cluster's lists", start(t, slow, list("admin"), 100), sharedSeats)
		expectBegun(t, "the other's watches", start(t, other, watch, 100), sharedSeats)
		expectBegun(t, "the same user's lists of the other", start(t, other, list("admin"), 100), 0)
		expectBegun(t, "another user's", start(t, other, list("other"), 100), 1)
	})
}

func TestListsLeftUnreadOnManyClustersSoonCountAgainstTheirOwnUsersAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := NewPool()
		var unread []*attempt
		for i := range 50 {
			s := NewScheduler(shared)
			unread = append(unread, start(t, s, list("careless"), 1)...)
			start(t, s, list(fmt.Sprint("token:", i)), 1)
		}
		time.Sleep(3 * maxHold)
		synctest.Wait()
		expectBegun(t, "another user's lists", start(t, NewScheduler(shared), list("polite"), 20), sharedSeats)
		expectBegun(t, "those that are unread", unread, 16)
	})
}

func TestAWatchThatIsSlowToOpenGivesUpItsSeat(t *testing.T) {
	for _, work := range []status.Work{status.WorkInitialState, status.WorkUpstreamList, status.WorkDedicatedWatch} {
		synctest.Test(t, func(t *testing.T) {
			watches := start(t, NewScheduler(NewPool()), Job{Work: work, Size: mib, User: "a"}, 100)
			expectBegun(t, "at first", watches, sharedSeats)
			time.Sleep(maxHold)
			expectBegun(t, "after maxHold", watches, 2*sharedSeats)
		})
	}
}

func TestAWaitingJobJoinsItsUsersQueueOnceItsNameIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(NewPool())
		start(t, s, list("alice"), sharedSeats)
		job, renamed, queued := list("token:1"), make(chan string, 1), 0
		job.Renamed, job.Queued = renamed, func() { queued++ }
		first, second := start(t, s, list("token:1"), 1), start(t, s, job, 1)
		renamed <- "alice"
		synctest.Wait()
		first[0].finish()
		expectBegun(t, "under its user's name", second, 0)
		if got := s.Report()[0]; got.BusiestUser != "alice" || got.Waiting != 1 || queued != 1 {
			t.Errorf("the report is %+v, and Queued was called %d times", got, queued)
		}
	})
}

func TestJobsThatComeAndGoAtRandomKeepTheBoundAndLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, random := NewPool(), rand.New(rand.NewPCG(1, 0))
		s := NewScheduler(pool)
		upTo := func(milliseconds int) time.Duration {
			return time.Duration(random.IntN(milliseconds)) * time.Millisecond
		}
		var jobs sync.WaitGroup
		var running, gaveUp atomic.Int64
		for range 3000 {
			job, arrives, stays, takes := list(fmt.Sprint(random.IntN(1+random.IntN(100)))), upTo(1000), upTo(500), upTo(100)
			jobs.Go(func() {
				time.Sleep(arrives)
				ctx, stop := context.WithTimeout(t.Context(), stays)
				defer stop()
				release, err := s.Admit(ctx, job)
				if err != nil {
					gaveUp.Add(1)
					return
				}
				if now := running.Add(1); now > maxSeats {
					t.Errorf("%d jobs are running", now)
				}
				time.Sleep(takes)
				running.Add(-1)
				release()
			})
		}
		jobs.Wait()
		idle := []status.Queue{{Work: status.WorkList}}
		if pool.taken+len(pool.flows)+len(pool.next) > 0 || !slices.Equal(s.Report(), idle) || gaveUp.Load() == 0 {
			t.Errorf("%d gave up, and left %+v and %+v", gaveUp.Load(), pool, s.Report())
		}
	})
}
