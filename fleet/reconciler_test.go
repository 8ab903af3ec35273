package fleet

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/proxy"
)

// listed is a Source that a test edits.
type listed struct {
	entries []Entry
	err     error
}

func (l *listed) Load() ([]Entry, error) { return l.entries, l.err }

func entry(name, host string) Entry {
	return Entry{Name: name, Origin: "a list", Config: &rest.Config{Host: "https://" + host}}
}

// recorder is a Target that keeps what it was last given.
type recorder struct {
	members []proxy.Member
	root    string
	calls   int
}

func (r *recorder) SetClusters(members []proxy.Member, atRoot string) {
	r.members, r.root = members, atRoot
	r.calls++
}

// reconcile sums up what is then served as "NAME=HOST NAME=broken /ROOT", with "!" at the end for an error.
func reconcile(r *Reconciler, target *recorder) string {
	err := errors.Join(r.Refresh(), r.Apply(target))
	var summary strings.Builder
	for _, m := range target.members {
		host := "broken"
		if m.Cluster != nil {
			host = strings.TrimPrefix(m.Cluster.Server(), "https://")
		}
		fmt.Fprintf(&summary, "%s=%s ", m.Name, host)
	}
	summary.WriteString("/" + target.root)
	if err != nil {
		summary.WriteString(" !")
	}
	return summary.String()
}

func TestAClusterIsKeptUntilItsServerChanges(t *testing.T) {
	source, target := &listed{entries: []Entry{entry("a", "a.test")}}, &recorder{}
	r := NewReconciler(Options{}, source)
	defer r.Close()
	expect(t, reconcile(r, target), "a=a.test /a")
	first := target.members[0].Cluster

	// The target is told of the first credential, and need not be of the next.
	for _, token := range []string{"first", "next"} {
		source.entries[0] = entry("a", "a.test")
		source.entries[0].Config.BearerToken = token
		expect(t, reconcile(r, target), "a=a.test /a")
	}
	source.entries[0] = entry("a", "a.test")
	source.entries[0].Config.CAData = []byte("rubbish")
	for range 2 {
		expect(t, reconcile(r, target), "a=a.test /a !")
	}
	if target.calls != 2 || target.members[0].Cluster != first || !first.HasCredential() {
		t.Errorf("after %d calls of SetClusters, the cluster has %s", target.calls, first.Identity())
	}

	source.entries[0] = entry("a", "moved.test")
	expect(t, reconcile(r, target), "a=moved.test /a")
}

func TestABadEntryOrSourceCostsTheOthersNothing(t *testing.T) {
	failing := &listed{entries: []Entry{entry("a", "a.test")}, err: errors.New("unreachable")}
	mixed := &listed{entries: []Entry{entry("d", "d.test"), {Name: "b", Err: errors.New("bad")}, {Name: "c"}}}
	r := NewReconciler(Options{}, failing, mixed)
	defer r.Close()
	expect(t, reconcile(r, &recorder{}), "a=a.test b=broken c=broken d=d.test / !")
}

func TestANameStaysWithItsHolderOrElseGoesToTheEarlierSource(t *testing.T) {
	first, second, target := &listed{}, &listed{entries: []Entry{entry("a", "second.test")}}, &recorder{}
	r := NewReconciler(Options{}, first, second)
	defer r.Close()
	expect(t, reconcile(r, target), "a=second.test /")
	first.entries = []Entry{entry("a", "first.test")}
	expect(t, reconcile(r, target), "a=second.test / !")

	restarted := NewReconciler(Options{}, first, second)
	defer restarted.Close()
	expect(t, reconcile(restarted, &recorder{}), "a=first.test / !")
}

func TestTheRootPassesToAnotherClusterOnlyByName(t *testing.T) {
	a, b := entry("a", "a.test"), entry("b", "b.test")
	source, target := &listed{}, &recorder{}
	r := NewReconciler(Options{}, source)
	defer r.Close()
	for _, step := range []struct {
		entries        []Entry
		defaultCluster string
		want           string
	}{
		{[]Entry{a}, "", "a=a.test /a"},
		{[]Entry{a, b}, "", "a=a.test b=b.test /"},
		{[]Entry{b}, "", "b=b.test /"},
		{[]Entry{a}, "", "a=a.test /"}, // what was printed for b is still in use
		{[]Entry{a, b}, "b", "a=a.test b=b.test /b"},
		{[]Entry{a}, "b", "a=a.test /"},
	} {
		source.entries = step.entries
		r.SetOptions(Options{DefaultCluster: step.defaultCluster})
		expect(t, reconcile(r, target), step.want)
	}
}

func TestAnEditToEndpointsTakesEffectOrKeepsTheLastGoodOnes(t *testing.T) {
	source, target := &listed{entries: []Entry{entry("a", "a.test")}}, &recorder{}
	source.entries[0].Config.ServerName = "kubernetes"
	var endpoints []string
	r := NewReconciler(Options{Endpoints: func(string) []string { return endpoints }}, source)
	defer r.Close()
	for _, step := range []struct{ given, want string }{
		{"https://one", "a=a.test /a https://one, 1 calls"},
		{"https://one", "a=a.test /a https://one, 1 calls"},
		{"https://one https://two", "a=a.test /a https://one https://two, 2 calls"},
		{"https://one https://one", "a=a.test /a ! https://one https://two, 2 calls"},
		{"", "a=a.test /a, 3 calls"},
	} {
		endpoints = strings.Fields(step.given)
		got := reconcile(r, target)
		for _, endpoint := range target.members[0].Cluster.Endpoints() {
			got += " " + endpoint.URL
		}
		expect(t, fmt.Sprintf("%s, %d calls", got, target.calls), step.want)
	}
}
