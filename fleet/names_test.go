package fleet

import (
	"errors"
	"testing"
)

func fromSecret(secret, name, host string) Entry {
	e := entry(name, host)
	e.Origin, e.secretName = "Secret ns/"+secret, "ns."+secret
	return e
}

func TestASecretNeverTakesANameThatIsServed(t *testing.T) {
	files, secrets, target := &listed{entries: []Entry{entry("home", "home.test")}}, &listed{}, &recorder{}
	r := NewReconciler(Options{}, files, secrets)
	defer r.Close()
	secrets.entries = []Entry{fromSecret("z", "prod", "prod.test")}
	expect(t, reconcile(r, target), "home=home.test prod=prod.test /")

	secrets.entries = []Entry{
		fromSecret("a", "prod", "a.test"), fromSecret("b", "home", "b.test"), fromSecret("c", "prod/api", "c.test"),
		secrets.entries[0],
	}
	for range 2 {
		expect(t, reconcile(r, target), "home=home.test ns.a=a.test ns.b=b.test ns.c=c.test prod=prod.test / !")
	}
}

func TestOfTwoNewSecretsWithOneNameNeitherIsGuessed(t *testing.T) {
	broken := fromSecret("a", "prod", "")
	broken.Config, broken.Err = nil, errors.New("broken")
	for want, first := range map[string]Entry{
		"ns.a=other.test ns.b=prod.test / !": fromSecret("a", "prod", "other.test"),
		"ns.b=prod.test prod=prod.test /":    fromSecret("a", "prod", "prod.test"), // both mean one cluster
		"ns.a=broken prod=prod.test / !":     broken,
	} {
		r := NewReconciler(Options{}, &listed{entries: []Entry{first, fromSecret("b", "prod", "prod.test")}})
		expect(t, reconcile(r, &recorder{}), want)
		r.Close()
	}
}

func TestASecretIsAtTheRootOnlyWhenAskedFor(t *testing.T) {
	r := NewReconciler(Options{}, &listed{entries: []Entry{fromSecret("a", "prod", "prod.test")}})
	defer r.Close()
	target := &recorder{}
	expect(t, reconcile(r, target), "prod=prod.test /")
	r.SetOptions(Options{DefaultCluster: "prod"})
	expect(t, reconcile(r, target), "prod=prod.test /prod")
}

func TestANameNeverPassesFromOneSecretToAnother(t *testing.T) {
	a, b := fromSecret("a", "prod", "a.test"), fromSecret("b", "prod", "b.test")
	for _, steps := range [][]struct {
		entries []Entry
		want    string
	}{
		{{[]Entry{a}, "prod=a.test /"}, {nil, "/"}, {[]Entry{b}, "ns.b=b.test / !"}, {[]Entry{a, b}, "ns.b=b.test prod=a.test / !"}},
		{{[]Entry{a, b}, "ns.a=a.test ns.b=b.test / !"}, {[]Entry{b}, "ns.b=b.test / !"}},
	} {
		source := &listed{}
		r := NewReconciler(Options{}, source)
		target := &recorder{}
		for _, step := range steps {
			source.entries = step.entries
			expect(t, reconcile(r, target), step.want)
		}
		r.Close()
	}
}
