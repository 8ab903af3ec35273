package cache

import (
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus/testutil"
)

func TestAPanicEndsOnlyItsStreamAndTheWatcherGoesOn(t *testing.T) {
	for where, provoke := range map[string]func(*lab){
		"in its requests": func(l *lab) {
			l.own.before.Store(new(func() error { panic("a bug") }))
			l.own.update(func() { l.own.cuts++ })
		},
		"on its timer": func(l *lab) {
			l.cache.streams()[0].confine(func() { panic("a bug") })
			synctest.Wait()
		},
	} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := startLab(t, "")
				first := l.cache.streams()[0]
				provoke(l)
				l.model.put("after", "red")
				l.expect(`"name":"after"`)
				synctest.Wait()
				if panics := testutil.ToFloat64(l.counters.Panics); panics != 1 || first.ctx.Err() == nil {
					t.Errorf("%v panics were counted, and the stream's end is %v", panics, first.ctx.Err())
				}
			})
		})
	}
}
