package main

import (
	"bufio"
	"encoding/xml"
	"math"
	"strings"
	"testing"
	"time"
)

func TestTableStatesRatiosAndAMissedRequirement(t *testing.T) {
	l := line{work: "a <list>", unit: seconds, charted: true, values: map[subject]float64{direct: 0.15, kubectlProxy: 0.3, copier: math.NaN(), watchproxy: 0.05}}
	l.require("5× less", l.gain() >= 5)
	want := "| a <list> | 150 ms | 300 ms (2× more) | n/a | 50 ms (3× less) |\n"
	if got := table([]line{l}); !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s\nwant it to end with\n%s", got, want)
	}
	if got := shortfalls([]line{l}); got != "- a <list>: 50 ms (3× less), but should be 5× less\n" {
		t.Errorf("the shortfalls are %q", got)
	}
	var svg struct {
		Rects []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart([]line{l})), &svg); err != nil || len(svg.Rects) != 4 {
		t.Errorf("the chart has %d rectangles, not a background and three bars: %v", len(svg.Rects), err)
	}
}

func TestCrowdCountsWholeEventsAndAWatchThatEnds(t *testing.T) {
	stamp := stampPrefix + "1700000000000000000"
	frame := "\x00\x00\x00" + string(rune(len(stamp))) + stamp
	for stream, f := range map[string]format{
		stamp + "\n" + stamp + "\n" + stamp: jsonFormat,
		frame + frame + frame[:10]:          protobufFormat,
	} {
		var c crowd
		c.read(t.Context(), bufio.NewReader(strings.NewReader(stream)), f, true)
		if delays := c.takeDelays(); c.delivered.Load() != 2 || c.dropped.Load() != 1 || len(delays) != 2 || delays[0] < time.Hour {
			t.Errorf("%s: %d delivered, %d dropped, delays %v", f.accept, c.delivered.Load(), c.dropped.Load(), delays)
		}
	}
}
