package watcher

import (
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
)

// handOver replaces the lab's Config and streams, as an edit to the settings does.
func (l *lab) handOver(pollInterval time.Duration, unshared source.Reason) {
	old := l.Config
	streams := registry.New(registry.Config{AsProxy: l.shared, Cluster: old.Cluster, Server: old.Server})
	l.t.Cleanup(streams.Close)
	l.Config = &Config{
		Cluster: old.Cluster, Server: old.Server, Streams: streams,
		Baselines: old.Baselines, PollInterval: pollInterval, Pace: old.Pace,
		Rules: func() read.Rules { return rulesFor(unshared) },
	}
	old.HandOver(l.Config)
	old.Streams.Close()
}

func TestWatchersGoOnUnderTheLatestSettings(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		both := []*consumer{l.watch("resourceVersion=11"), l.read(l.open("resourceVersion=11", source.NoCredential))}
		expect := func(key, want string, reason source.Reason) {
			l.model.Put(key, "red")
			pass(time.Second)
			for _, c := range both {
				c.expect(want, reason)
			}
		}
		l.handOver(time.Minute, source.NoCache)
		expect("x/b", "ADDED x/b 12", source.NoCache)
		l.handOver(time.Minute, source.ForwardMode)
		l.handOver(time.Minute, "")
		expect("x/c", "ADDED x/c 13", source.Shared)
	})
}

func TestAPolledWatchTakesUpANewInterval(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		c, before := l.read(l.open("", source.Polled)), l.PollInterval
		c.expect("ADDED x/a 11", source.Polled)
		l.handOver(time.Second, source.Polled)
		pass(before)
		l.model.Put("x/b", "red")
		pass(time.Second)
		c.expect("ADDED x/b 12", source.Polled)
	})
}
