package writeloop

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/settings"
)

func TestTheBrakeHoldsAWriterToTheDefaultLimitsAndLetsGo(t *testing.T) {
	const collection = "/api/v1/namespaces/a/secrets"
	for _, test := range []struct {
		path             string
		perMinute, limit int
	}{
		{collection, 960, 1000}, {collection, 6000, 1000}, {collection + "/one", 120, 120}, {collection + "/one/status", 600, 120},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster, log := settings.DefaultCluster(), &bytes.Buffer{}
			cluster.WriteLoop = settings.WriteLoopBrake
			counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "any"}, []string{"resource"})
			tracker := NewTracker(&cluster, zerolog.New(zerolog.SyncWriter(log)), counter, counter)
			go tracker.Run(t.Context())
			write := Write{Consumer: "key"}
			write.Target, _ = apipath.Parse(test.path)

			const minutes = 3
			passed := 0
			for range minutes * test.perMinute {
				if tracker.Brake(write) == "" {
					passed++
					tracker.Record(write, func() string { return "alice" })
				}
				time.Sleep(time.Minute / time.Duration(test.perMinute))
			}
			loops := 0
			if test.perMinute > test.limit {
				loops = 1
			}
			if want := minutes * min(test.perMinute, test.limit); passed < want || passed > want+minutes || len(tracker.Report()) != loops {
				t.Errorf("%+v: %d writes passed, and the report is %+v", test, passed, tracker.Report())
			}

			time.Sleep(time.Minute + RetryAfter)
			synctest.Wait()
			if tracker.Brake(write) != "" || len(tracker.Report()) > 0 || tracker.counters.Len() > 0 || strings.Count(log.String(), "\n") != 2*loops {
				t.Errorf("%+v: a minute later there are %d counters and %+v; the log is\n%s", test, tracker.counters.Len(), tracker.Report(), log)
			}
		})
	}
}
