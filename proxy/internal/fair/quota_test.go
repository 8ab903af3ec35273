package fair

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
)

type fakeRequest struct {
	name  string
	ended *atomic.Int64
}

func (r fakeRequest) User() budget.User { return budget.User{Name: r.name} }
func (fakeRequest) MayEnd() bool        { return true }
func (fakeRequest) IsStalled() bool     { return false }
func (r fakeRequest) End()              { r.ended.Add(1) }

func TestACrowdWhoseListsEachComeFromSeveralClustersAllFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cacheBytes, users, clusters, objects, objectBytes = 4000, 6, 5, 20, 10 // each list is the largest that may be
		cache := budget.New(cacheBytes, 1)
		memory := NewMemory(0, cache)
		var crowd sync.WaitGroup
		var ended atomic.Int64
		for user := range users {
			crowd.Go(func() {
				quota := memory.NewListQuota(fakeRequest{fmt.Sprint(user), &ended}, 0)
				defer quota.Close()
				var members sync.WaitGroup
				for cluster := range clusters {
					members.Go(func() {
						hold := quota.NewHold()
						for range objects {
							time.Sleep(time.Duration(cluster) * time.Millisecond)
							if err := hold.Await(t.Context(), objectBytes); err != nil || cache.Bytes() > cacheBytes*3/4 {
								t.Errorf("user %d got %v, with %d bytes held", user, err, cache.Bytes())
							}
						}
					})
				}
				members.Wait()
				if err := quota.NewHold().Await(t.Context(), 1); !errors.Is(err, budget.ErrTooLarge) {
					t.Errorf("past its quota, a request got %v", err)
				}
				time.Sleep(StallTime + time.Second/2) // it is being sent
			})
		}
		crowd.Wait()
		if ended.Load() > 0 || cache.Bytes() != 0 {
			t.Errorf("%d lists were cut off, and %d bytes are left", ended.Load(), cache.Bytes())
		}
	})
}

func TestAWaitForRoomEndsInTimeForTheConsumerToHearOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := NewMemory(0, budget.New(400, 1))
		hold := func(user string) *Hold {
			return memory.NewListQuota(fakeRequest{user, new(atomic.Int64)}, 10*time.Second).NewHold()
		}
		first, began := hold("first"), time.Now()
		first.Take(100)
		hold("second").Take(100)
		late := hold("late")
		time.AfterFunc(time.Second, func() {
			if waited := late.Waited(); waited != time.Second {
				t.Errorf("a second into its wait, it has waited for %s", waited)
			}
		})
		if _, isBusy := errors.AsType[*Refusal](late.Await(t.Context(), 50)); !isBusy || time.Since(began) != 5*time.Second {
			t.Errorf("after %s, a refusal: %t", time.Since(began), isBusy)
		}
		first.Close()
		if err := late.Await(t.Context(), 50); err != nil {
			t.Errorf("once there was room, it got %v", err)
		}
	})
}

func TestOnlyAHoldThatHadToWaitIsRefused(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	hold := NewMemory(0, budget.New(4000, 1)).NewListQuota(fakeRequest{name: "a"}, 0).NewHold()
	for range 100 {
		if err := hold.Await(ended, 1); err != nil {
			t.Fatalf("with room to spare, a request that ended for another cause was told: %v", err)
		}
	}
}
