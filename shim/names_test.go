package shim

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/settings"
)

func run(t *testing.T, s *Shim) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	synctest.Wait()
}

func TestBuiltInNamesCostNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := bareAPI()
		run(t, newShim(own, func(c *settings.Cluster) { c.NoCache = settings.Resources{"pods", "*.apps", "*"} }))
		if len(own.requests) > 0 {
			t.Errorf("sent %d requests", len(own.requests))
		}
	})
}

func TestAnUnknownNameIsReportedUntilItsResourceComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := bareAPI()
		s := newShim(own, func(c *settings.Cluster) { c.NoCache = settings.Resources{"widgets", "fidgets"} })
		run(t, s)
		if report := s.Report(); len(report) != 1 || !strings.Contains(report[0].Detail, `mean "widgets.example.com"`) {
			t.Fatalf("reported %v", report)
		}
		own.with("/apis/example.com/v1", `{"resources":[{"name":"widgets"},{"name":"fidgets"}]}`)
		time.Sleep(nameCheckInterval)
		synctest.Wait()
		sent := len(own.requests)
		time.Sleep(time.Hour)
		if report := s.Report(); len(report) > 0 || len(own.requests) != sent {
			t.Errorf("reported %v, and sent %d more requests", report, len(own.requests)-sent)
		}
	})
}

func TestAGroupThatFailsMayHaveAnyResource(t *testing.T) {
	s := newShim(bareAPI().failing("/apis/example.com/v1", 503), func(c *settings.Cluster) {
		c.Shim.Hide = settings.Resources{"*.example.com", "gadgets.example.com", "gadgets.example.org"}
	})
	got, err := s.CheckNames(t.Context(), nil)
	if err != nil || got["*.example.com"] != nil || got["gadgets.example.com"] != nil || got["gadgets.example.org"] == nil {
		t.Errorf("got %v, %v", got, err)
	}
}
