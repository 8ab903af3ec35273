package session

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/wire"
)

var object = objectName{"home", "a"}

func written(namespace string, version uint64) fact {
	return fact{objectName: objectName{namespace, "a"}, floor: floor{version: version}, exists: true, asked: time.Now()}
}

func (fs *floors) suspectsObject() bool {
	return !fs.suspectedSince([]*wire.Object{{Namespace: object.namespace, Name: object.name}}).IsZero()
}

// later moves the virtual clock on, and returns it.
func later() time.Time {
	time.Sleep(time.Millisecond)
	return time.Now()
}

func TestAFloorHoldsForItsNamespaceAndForAllButNotForAnother(t *testing.T) {
	fs := newFloors()
	fs.note(written("", 5))
	fs.note(written("home", 9))
	fs.note(written("home", 7))
	for namespace, want := range map[string]uint64{"home": 9, "": 9, "other": 5} {
		if got := fs.of(namespace).version; got != want {
			t.Errorf("the floor of %q is %d, want %d", namespace, got, want)
		}
	}
}

func TestOnlyARequestThatWasSentAfterADeleteClearsItsSuspect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := newFloors()
		slowCreate := written("home", 5)
		later()
		fs.note(fact{objectName: object, suspect: true})
		fs.note(slowCreate)
		if !fs.suspectsObject() {
			t.Fatal("an answer from before the delete cleared it")
		}
		read := fs.minimumFor("home")
		later()
		fs.note(written("home", 8))
		if fs.suspectsObject() || fs.renew(read).version != 8 {
			t.Errorf("suspect: %t, and a read under way needs %d, want 8", fs.suspectsObject(), fs.renew(read).version)
		}
	})
}

func TestTheClustersVersionSettlesOnlyWhatWasOverBeforeItWasAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, x := newFloors(), forwarded{sent: time.Now()}
		x.Namespace = "home"
		fs.note(fact{objectName: object, suspect: true})
		fs.note(x.mayYetHappen())
		fs.settle(10, later())
		if fs.of("home").isKnown() || !fs.suspectsObject() {
			t.Fatal("a write that the server may still be making was settled")
		}
		time.Sleep(writeTimeout)
		fs.settle(20, later())
		if f := fs.of("home"); !f.isKnown() || f.version != 20 || fs.suspectsObject() {
			t.Errorf("the floor is %+v, and the object suspect: %t", f, fs.suspectsObject())
		}
	})
}

func TestAFloorComesDownAfterARestoreButNotForAnAnswerThatIsOlderThanAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, asked := newFloors(), time.Now()
		later()
		fs.note(written("home", 100))
		fs.settle(99, asked)
		if got := fs.of("home").version; got != 100 {
			t.Fatalf("the floor is %d after a slow answer", got)
		}
		fs.settle(40, later())
		if got := fs.of("home").version; got != 40 {
			t.Errorf("the floor is %d after a restore to 40", got)
		}
	})
}

func TestTheTableStaysBoundedAndForgetsNoPromise(t *testing.T) {
	l := newRecordTable()
	l.note(pods, written("home", 7))
	for i := range 2 * maxDetails {
		l.note(pods, fact{objectName: objectName{"home", fmt.Sprint(i)}, suspect: true})
	}
	l.with(pods, func(rec *record) {
		if f := rec.of("home"); rec.size() > maxDetails || f.version != 7 || f.isKnown() {
			t.Errorf("it holds %d details, and the floor %+v", rec.size(), f)
		}
	})

	nodes := schema.GroupResource{Resource: "nodes"}
	l.note(nodes, written("", 9))
	for i := range maxResources {
		l.note(schema.GroupResource{Resource: fmt.Sprint(i)}, written("", 1))
	}
	l.with(nodes, func(rec *record) {
		if rec.of("").isKnown() {
			t.Error("a resource that was dropped for room allows any state")
		}
	})
	if l.records.Len() > maxResources || l.details != l.records.Len() {
		t.Errorf("it holds %d resources, and counts %d details", l.records.Len(), l.details)
	}
}

func TestListsAreHeldOnlyAfterSecondsOfMissesAndEverMoreRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c schedule
		var holds []time.Duration
		for start := time.Now(); time.Since(start) < 2*time.Minute; time.Sleep(time.Second) {
			if until := c.holdLists(); until.After(time.Now()) {
				holds = append(holds, time.Since(start))
				time.Sleep(time.Until(until))
			}
			c.noteListMiss()
		}
		if len(holds) != 3 || holds[0] < starvation || holds[2]-holds[1] < 2*firstHoldSpacing {
			t.Errorf("lists were held at %v", holds)
		}

		var rare schedule
		for range 10 {
			rare.noteListMiss()
			time.Sleep(2 * starvation)
			if rare.holdLists().After(time.Now()) {
				t.Fatal("a list was held, though bookmarks have time to come between them")
			}
		}
	})
}
