package task

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestCloseWaitsForTheTasksAndTryGoThenStartsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ended := NewGroup(nil), false
		started := g.TryGo(func() {
			<-g.Context().Done()
			time.Sleep(time.Second)
			ended = true
		})
		g.Close()
		if !started || !ended {
			t.Errorf("started: %v, ended: %v", started, ended)
		}
		if g.TryGo(func() { t.Error("a task ran in a closed group") }) {
			t.Error("a closed group took a task")
		}
		released := make(chan struct{})
		g.Go(func() { close(released) })
		<-released
	})
}

func TestAPanicEndsOnlyItsTask(t *testing.T) {
	var got any
	g := NewGroup(func(cause any) { got = cause })
	g.Go(func() { panic("boom") })
	g.Close()
	if got != "boom" {
		t.Errorf("the owner was told of %v", got)
	}
}
