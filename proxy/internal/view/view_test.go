package view

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

func TestViewsAndAccessChecksKeepTheContract(t *testing.T) {
	for name, subject := range map[string]func(*rig) readtest.Subject{
		"access checks": func(r *rig) readtest.Subject {
			r.allowed.Store("", true)
			return readtest.Subject{Reader: r.asAlice(r.Access.Reader(r.Cache))}
		},
		"a named view": func(r *rig) readtest.Subject {
			r.allowed.Store("", true)
			return readtest.Subject{Reader: r.named("x"), Namespace: "x"}
		},
		"mine": func(r *rig) readtest.Subject {
			r.allowed.Store("x", true)
			return readtest.Subject{Reader: r.asAlice(r.Mine()), Namespace: "x"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			readtest.Contract(t, func(t *testing.T, link *kubetest.Link) readtest.Subject {
				return subject(startRig(t, nil, link, link))
			})
		})
	}
}

func TestPagesAreTheSameFromTheCacheAndFromTheCluster(t *testing.T) {
	for _, noCache := range []settings.Resources{nil, {"pods"}} {
		inRig(t, []string{"x", "y"}, func(t *testing.T, r *rig) {
			r.settings.NoCache = noCache
			mine := r.asAlice(r.Mine())
			first, page := r.list(mine, "limit=2")
			r.model.Put("y/later", "red")
			second, page := r.list(mine, "limit=2&continue="+page.Continue)
			kubetest.Equal(t, "the pages", first+"; "+second+page.Continue, "x/a x/b; y/a")
		})
	}
}

func TestALongListIsPassedOnAsItArrivesAtOneVersion(t *testing.T) {
	inRig(t, []string{"x", "y"}, func(t *testing.T, r *rig) {
		r.settings.NoCache = settings.Resources{"pods"}
		for i := range 6 {
			r.model.Put(fmt.Sprint("x/large", i), strings.Repeat("x", maxHeldBytes/8))
		}
		page, err := r.asAlice(r.Mine()).List(t.Context(), r.request("resourceVersion=0"))
		if err != nil || page.More == nil || page.Size() > maxHeldBytes/2 {
			t.Fatalf("it holds too much, or fails with %v", err)
		}
		version := r.model.Version()
		r.model.Put("y/later", "red")
		var body bytes.Buffer
		if _, err := page.WriteTo(&body); err != nil {
			t.Fatal(err)
		}
		list, err := (&wire.Decoder{Encoding: wire.JSON}).List(body.Bytes())
		if err != nil || len(list.Items) != 9 || wire.ParseVersion(list.ResourceVersion) != version {
			t.Errorf("got %+v and %v", list, err)
		}
	})
}

func TestANamespaceThatFailsFailsTheList(t *testing.T) {
	inRig(t, []string{"x", "y"}, func(t *testing.T, r *rig) {
		r.settings.NoCache = settings.Resources{"pods"}
		r.hers.Set(kubetest.Faults{Answer: func(request kubetest.Request) *http.Response {
			if strings.Contains(request.Path, "/y/") {
				return kubetest.Response(http.StatusInternalServerError, "")
			}
			return nil
		}})
		_, err := r.asAlice(r.Mine()).List(t.Context(), r.request(""))
		kubetest.Equal(t, "the code", kube.Code(err), http.StatusInternalServerError)
	})
}

func TestANamedViewGrantsNothing(t *testing.T) {
	inRig(t, []string{"x"}, func(t *testing.T, r *rig) {
		_, err := r.named("x").List(t.Context(), r.request("resourceVersion=0"))
		if !errors.Is(err, source.Miss(source.NotAllowed)) || r.own.Count() > 0 {
			t.Errorf("got %v, after %d requests of the proxy's", err, r.own.Count())
		}
	})
}

func TestAWatchGets410WhenItsScopeChangesAndSoDoesAResumeFromBefore(t *testing.T) {
	for name, change := range map[string]func(*rig) (before read.Reader, change func() read.Reader){
		"an edit": func(r *rig) (read.Reader, func() read.Reader) {
			r.allowed.Store("", true)
			return r.named("x", "y"), func() read.Reader { return r.named("x") }
		},
		"a lost right": func(r *rig) (read.Reader, func() read.Reader) {
			return r.asAlice(r.Mine()), func() read.Reader {
				r.allowed.Delete("y")
				return r.asAlice(r.Mine())
			}
		},
	} {
		inRig(t, []string{"x", "y"}, func(t *testing.T, r *rig) {
			view, change := change(r)
			_, page := r.list(view, "")
			w := r.watch(view, page.ResourceVersion)
			r.model.Put("z/b", "red")
			r.model.Put("y/b", "red")
			batch, _ := w.Next()
			kubetest.Equal(t, name, kubetest.Outline(batch.Events()), "ADDED y/b 16")
			batch.Reset()
			view = change()
			_, err := w.Next()
			kubetest.Equal(t, name, err, error(ErrChanged))
			_, err = r.watch(view, page.ResourceVersion).Next()
			kubetest.Equal(t, name+", resumed", err, error(ErrChanged))
		})
	}
}

func TestTheProxysCredentialIsNotLentForWhatIsNeverShared(t *testing.T) {
	inRig(t, []string{"x"}, func(t *testing.T, r *rig) {
		r.settings.NoCache = settings.Resources{"pods"}
		_, err := readtest.Open(t.Context(), r.asAlice(r.Mine()), r.request("watch=1"))
		if !apierrors.IsForbidden(err) || r.own.Count() > 0 {
			t.Errorf("got %v, after %d requests of the proxy's", err, r.own.Count())
		}
	})
}
