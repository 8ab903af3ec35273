package round

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareOnlyARoundThatBeganAfterTheyArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := Group[string, time.Time]{Go: func(task func()) { go task() }}
		rounds := 0
		work := func() (time.Time, error) {
			rounds++
			began := time.Now()
			time.Sleep(time.Second)
			return began, t.Context().Err()
		}
		for range 9 {
			go func() {
				arrived := time.Now()
				if began, err := group.Do(t.Context(), "key", work); err != nil || began.Before(arrived) {
					t.Errorf("a caller of %v got the round of %v, %v", arrived, began, err)
				}
			}()
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		if rounds != 2 || len(group.next) != 0 {
			t.Errorf("%d rounds ran, and %d keys are left", rounds, len(group.next))
		}
	})
}
