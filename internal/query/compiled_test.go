package query

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
)

func TestACompiledSelectorPicksWhatTheLibraryDoesAndItsAnchorIsAmongThat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	key, value := func() string { return pick("a", "b", "c") }, func() string { return pick("", "1", "2", "3", "x") }
	picked := 0
	for range 5000 {
		var labelTerms, fieldTerms []string
		for range random.IntN(4) {
			k, v, w, n := key(), value(), pick("1", "x"), pick("1", "2")
			labelTerms = append(labelTerms, pick(k, "!"+k, k+"="+v, k+"=="+v, k+"!="+v, k+">"+n, k+"<3",
				fmt.Sprintf("%s in (%s,%s)", k, w, n), fmt.Sprintf("%s notin (%s,%s)", k, w, n), k+" in ("+w+")"))
		}
		for range random.IntN(3) {
			fieldTerms = append(fieldTerms, NameField+pick("=", "==", "!=")+pick("p", "q"))
		}
		s, err := ParseSelector(strings.Join(labelTerms, ","), strings.Join(fieldTerms, ","))
		if err != nil {
			t.Fatal(err)
		}
		o := &wire.Object{Name: pick("p", "q")}
		for _, k := range []string{"a", "b", "c"} {
			if random.IntN(3) > 0 {
				o.Labels = append(o.Labels, wire.Label{Key: k, Value: value()})
			}
		}
		long := s
		long.compile()
		want := s.Matches(o)
		if got := long.Matches(o); got != want {
			t.Fatalf("%q and %q on %s %v: got %t", s.Labels, s.Fields, o.Name, o.Labels, got)
		}
		if long.Anchor() != s.Anchor() || long.Empty() != s.Empty() || long.IsMutable() != s.IsMutable() {
			t.Fatalf("%q and %q have other traits once they are compiled", s.Labels, s.Fields)
		}
		if anchor := s.Anchor(); want && anchor != (Term{}) {
			picked++
			if v, has := o.Labels.Lookup(anchor.Key); !has || v != anchor.Value {
				t.Fatalf("%q picks %v, which lacks its anchor %v", s.Labels, o.Labels, anchor)
			}
		}
	}
	if picked == 0 {
		t.Error("no selector with an anchor picked anything")
	}
}

func TestEqualLongSelectorsAreHeldOnceAndOnlyWhileInUse(t *testing.T) {
	var terms []string
	for i := range 7000 {
		terms = append(terms, fmt.Sprintf("k%d!=v", i))
	}
	text := strings.Join(terms, ",")
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, selectors := live(), make([]Selector, 100)
	for i := range selectors {
		selectors[i], _ = ParseSelector(text, "")
	}
	if held := live() - before; held > BytesPerByte*len(text) || selectors[99].Labels != text {
		t.Errorf("100 selectors of %d bytes take %d", len(text), held)
	}
	runtime.KeepAlive(selectors)
	for deadline := time.Now().Add(10 * time.Second); ; runtime.GC() {
		if _, isKept := inUse.Load(words{text, ""}); !isKept {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("a selector that nobody uses is kept")
		}
	}
}

func BenchmarkLongSelector(b *testing.B) {
	var terms []string
	for i := range 6000 {
		terms = append(terms, fmt.Sprintf("k%d!=v", i))
	}
	s, _ := ParseSelector(strings.Join(terms, ","), "")
	o := &wire.Object{Labels: wire.Labels{{Key: "app", Value: "a"}, {Key: "k1", Value: "w"}}}
	for b.Loop() {
		s.Matches(o)
	}
}
