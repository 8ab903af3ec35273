package parity_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// The ways that a watch begins.
const (
	fromAList = "resourceVersion="
	withState = ""
	streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
)

// ask is one consumer's watch.
type ask struct {
	user            *user
	kind            *kind
	selector, start string
}

// everyAsk has each kind watched with each selector from each start. The users take turns.
func (r *run) everyAsk() (asks []ask) {
	turn := r.rand.IntN(len(r.users))
	for _, k := range r.kinds {
		for _, selector := range []string{"", "labelSelector=picked%3Dyes", "fieldSelector=" + k.fieldSelector} {
			for _, start := range []string{withState, fromAList, streaming} {
				if k.resource == "events" && start == streaming {
					start = fromAList // the server can't stream without a watch cache
				}
				turn++
				asks = append(asks, ask{r.users[turn%len(r.users)], k, selector, start})
			}
		}
	}
	return asks
}

// twinWatch is the same watch on both sides. Neither is ever opened again.
type twinWatch struct {
	name            string
	direct, proxied *bed.Watch
	directEnded     bool
}

func (r *run) open(a ask) *twinWatch {
	if a.start == fromAList {
		a.start += r.admin.List(a.kind.path).Metadata.ResourceVersion
	}
	parameters := slices.DeleteFunc([]string{"watch=true", a.selector, a.start}, func(p string) bool { return p == "" })
	path := bed.Query(a.kind.path, strings.Join(parameters, "&"))
	// The server's comes second, so that it too fails if the version expires meanwhile.
	proxied := a.user.proxied.Watch(path)
	name := fmt.Sprintf("%s, from %s (%s): %s", a.user.name, proxied.Source(), proxied.Reason(), path)
	return &twinWatch{name: name, proxied: proxied, direct: a.user.direct.Watch(path)}
}

func (w *twinWatch) compareUntil(t *testing.T, mark string) {
	if w.directEnded {
		return
	}
	want, err := readUntil(w.direct, mark)
	if err != nil {
		w.directEnded = true
		t.Logf("%s\nthe server's own watch ended: %v", w.name, err)
		return
	}
	got, err := readUntil(w.proxied, mark)
	if err != nil {
		t.Errorf("%s\nonly the proxy's watch ended: %v", w.name, err)
	} else if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("%s\nthe proxy sent %v\nthe server sent %v", w.name, got, want)
	}
}

// readUntil returns each object's events. Initial events come in no fixed order, so that of objects isn't kept.
func readUntil(w *bed.Watch, mark string) (map[string][]string, error) {
	events := map[string][]string{}
	for {
		event, err := w.Poll(bed.Patience)
		switch {
		case err != nil:
			return nil, err
		case event.Type == bed.Error:
			return nil, errors.New(event.String())
		case event.Type == bed.Bookmark && !event.EndsInitialEvents():
			continue
		case event.Type == bed.Bookmark:
			events[""] = append(events[""], "the end of the initial events")
			continue
		}
		events[event.Object.Name] = append(events[event.Object.Name], event.Type+" "+string(event.Object.Raw))
		if event.Object.Annotations["value"] == mark {
			return events, nil
		}
	}
}

// twinCommand is the same kubectl on both sides. It prints the marks.
type twinCommand struct {
	name            string
	direct, proxied *bed.Process
}

// startCommands returns once each has listed, and printed a mark from its watch.
func (r *run) startCommands() (commands []twinCommand) {
	r.mark()
	for _, command := range []string{"events --for configmap/" + markName, "get events"} {
		args := append(strings.Fields(command), "--watch", "--namespace", r.namespace)
		start := func(endpoint bed.Endpoint) *bed.Process {
			process := bed.Start(r.t, bed.NewKubectl(r.t, endpoint, bed.Admin).Command(args...))
			process.WaitLog("Tested")
			return process
		}
		commands = append(commands, twinCommand{"kubectl " + command, start(r.cluster.Endpoint), start(r.proxy.Endpoint)})
	}
	mark := r.mark()
	for _, c := range commands {
		c.compareUntil(r.t, mark)
	}
	return commands
}

func (c twinCommand) compareUntil(t *testing.T, mark string) {
	prints := func(p *bed.Process) bool {
		bed.WaitFor(t, c.name+" has printed the mark, or exited", true, func() bool {
			return strings.Contains(p.Log(), mark) || !p.Running()
		})
		return strings.Contains(p.Log(), mark)
	}
	if prints(c.direct) && !prints(c.proxied) {
		t.Errorf("%s exited only on the proxy's side:\n%s", c.name, c.proxied.Log())
	}
}
