package multicluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/fair/fairtest"
	"github.com/watchproxy/watchproxy/status"
)

func TestAListLeavesOutAMissingClusterOnlyIfAskedToAndNamesIt(t *testing.T) {
	const start = `{"kind":"ThingList","apiVersion":"v1","metadata":{},"items":[{"metadata":{"name":"half"}},`
	for name, fault := range map[string]http.HandlerFunc{
		"down":      refusing(http.StatusServiceUnavailable),
		"forbidden": refusing(http.StatusForbidden),
		"not found": refusing(http.StatusNotFound),
		"silent":    hanging,
		"no list":   saying(`{"kind":"Thing"}`),
		"cut":       func(w http.ResponseWriter, r *http.Request) { saying(start)(w, r); panic(http.ErrAbortHandler) },
		"stuck":     func(w http.ResponseWriter, r *http.Request) { saying(start)(w, r); hanging(w, r) },
		"a Table":   saying(table(`"Name"`, `"y"`)),
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.b.fail(fault)
				streaming := things + "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=30"
				for _, target := range []string{things, things + "?resourceVersion=0", streaming + withBookmarks} {
					switch whole := r.get(target); {
					case name == "forbidden", name == "not found":
						equal(r, whole.status, "200")
					case name != "a Table" || !strings.Contains(target, "watch"):
						equal(r, whole.status, "503")
						r.contains(whole.Message, `lack cluster "b"`, "allowPartial=true")
					}
				}
				list := r.get(someThings + "&limit=1")
				equal(r, list.Items, "[a/x c/x]")
				r.contains(list.warnings, `left out cluster "b": `)
				equal(r, list.Metadata.ResourceVersion, positions{"a": "1", "c": "1"}.String())
				r.header.Set("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1,application/json")
				r.contains(r.get(things).warnings, `left out cluster "b": `)
			})
		})
	}
}

func TestHowLongASilentClusterIsWaitedFor(t *testing.T) {
	inRig(t, func(r *rig) {
		r.a.fail(hanging)
		took := func(target string) time.Duration {
			began := time.Now()
			equal(r, r.get(target).status, "200")
			return time.Since(began)
		}
		equal(r, took(someThings), "10s")
		equal(r, took(someThings+"&timeout=40s"), "30s")
		equal(r, took("/api?timeout=32s"), "5s")
		r.a.setState(status.ClusterDown)
		equal(r, took(someThings), "1s")
		equal(r, took(someThings+"&resourceVersion=0"), "3s")
	})
}

func TestWithNoAnswerTheFailureIsNeverAnEmptyListOrAFalseNotFound(t *testing.T) {
	for _, c := range []struct{ a, b, c, want int }{
		{404, 404, 404, 404}, {403, 403, 403, 403}, {400, 400, 400, 400},
		{404, 403, 404, 403}, {404, 404, 503, 503}, {403, 500, 404, 503},
	} {
		inRig(t, func(r *rig) {
			r.a.fail(refusing(c.a))
			r.b.fail(refusing(c.b))
			r.c.fail(refusing(c.c))
			for _, target := range []string{things, things + "/x", things + "?watch=1", "/apis", "/version"} {
				if got := r.get(target); got.status != c.want {
					t.Errorf("%s with %v: %d %s", target, c, got.status, got.body)
				}
			}
		})
	}
}

func TestAGetGivesTheOneMatchOrNamesThem(t *testing.T) {
	inRig(t, func(r *rig) {
		const forged = `{"kind":"Thing","metadata":{"name":"y","annotations":{"watchproxy.io\/cluster":"a","k":"v"}}}`
		r.a.fail(refusing(http.StatusNotFound))
		r.b.fail(saying(forged))
		r.c.fail(refusing(http.StatusServiceUnavailable))
		got := r.get(things + "/y")
		equal(r, got.Metadata.Annotations, "map[k:v watchproxy.io/cluster:b]")
		equal(r, strings.Count(got.body, "watchproxy.io"), "1")
		equal(r, got.warnings, `299 - "left out cluster "c": because"`)
		equal(r, r.get(things+"/y/log").body, forged)

		r.c.fail(saying(forged))
		for _, target := range []string{things + "/y", things + "/y/log"} {
			got = r.get(target)
			equal(r, got.status, "409")
			r.contains(got.Message, `clusters "b", "c"`)
		}
	})
}

// table returns a Table with one row.
func table(columns, cells string) string {
	return `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"1"},` +
		`"columnDefinitions":[{"name":` + strings.ReplaceAll(columns, ",", `},{"name":`) + `}],` +
		`"rows":[{"cells":[` + cells + `],"object":{"metadata":{"name":"x","resourceVersion":"1"}}}]}`
}

func drawn(table object) string {
	var text []string
	for _, column := range table.Columns {
		text = append(text, column.Name)
	}
	for _, row := range table.Rows {
		text = append(text, fmt.Sprint(row.Cells))
	}
	return strings.Join(text, " ")
}

func TestTablesWithOtherColumnsKeepEachCellUnderItsName(t *testing.T) {
	inRig(t, func(r *rig) {
		r.a.fail(saying(table(`"Name","Age"`, `"x","1d"`)))
		r.b.fail(saying(table(`"Name","Cluster","Age","Age"`, `"x","own","2d","3d"`)))
		r.c.fail(refusing(http.StatusNotFound))
		got := r.get(things)
		equal(r, drawn(got.object), "Cluster Name Age Cluster Age [a x 1d <nil> <nil>] [b x 2d own 3d]")
		r.contains(string(got.Rows[1].Object.Raw), `"watchproxy.io/cluster":"b"`)
	})
}

func TestAWatchSendsTheColumnsAgainWhenAClusterBringsNewOnes(t *testing.T) {
	inRig(t, func(r *rig) {
		quiet := func(list string) http.HandlerFunc {
			return func(w http.ResponseWriter, in *http.Request) {
				if in.URL.Query().Has("watch") {
					w.WriteHeader(http.StatusOK)
					hanging(w, in)
				}
				saying(list)(w, in)
			}
		}
		r.failAll(quiet(table(`"Name"`, `"x"`)))
		r.c.fail(down)
		w := r.watch("", "")
		r.c.fail(quiet(table(`"New","Name"`, `"n","x"`)))
		var tables []string
		for _, e := range w.take() {
			tables = append(tables, drawn(e.Object))
		}
		equal(r, strings.Join(tables, "; "), "Cluster Name [a x]; [b x]; Cluster Name New [c x n]")
	})
}

func TestOnlyReadsReachTheClusters(t *testing.T) {
	inRig(t, func(r *rig) {
		r.failAll(func(_ http.ResponseWriter, in *http.Request) { t.Errorf("%s %s was sent", in.Method, in.URL) })
		const pod = "/api/v1/namespaces/n/pods/p"
		for request, want := range map[string]string{
			"POST " + things: "405", "PUT " + pod: "405", "PATCH " + pod: "405", "DELETE " + things: "405",
			"GET " + pod + "/exec": "405", "GET " + pod + "/proxy/x": "405", "GET /api/v1/proxy/nodes/n": "405",
			"GET /views/mine" + pod + "/attach": "405", "POST /views/mine" + things: "405",
			"GET " + pod + "%2Fexec": "400", "GET " + pod + "/log/../exec": "400", "GET /api/v1/watch/pods": "400",
			"GET " + things + "?limit=many": "400", "GET /metrics": "404",
			"GET " + things + "?resourceVersion=7": "410", "GET " + things + "?continue=abc": "410",
			"GET " + pod + "?resourceVersion=7": "410",
		} {
			method, target, _ := strings.Cut(request, " ")
			equal(r, fmt.Sprint(request, " ", r.do(method, target, "").status), request+" "+want)
		}
		r.header.Set("Accept", "application/vnd.kubernetes.protobuf")
		equal(r, r.get(things).status, "406")
		r.header.Set("Upgrade", "SPDY/3.1")
		equal(r, r.get(things+"?watch=1").status, "405")
	})
}

func TestAMemberGetsThePathTheSelectorsAndItsOwnVersion(t *testing.T) {
	inRig(t, func(r *rig) {
		r.b.fail(func(_ http.ResponseWriter, in *http.Request) {
			equal(r, in.URL, "/views/mine"+things+"?labelSelector=a%3Db&resourceVersion=7")
			equal(r, in.Header, "map[Accept:[application/json;drop=metadata.managedFields]]")
		})
		r.header.Set("Accept", "application/vnd.kubernetes.protobuf,application/json;drop=metadata.managedFields")
		r.header.Set("Cookie", "private")
		got := r.get("/views/mine" + someThings + "&labelSelector=a=b&resourceVersion=" + positions{"b": "7"}.String())
		r.contains(got.warnings, `cluster "b"`)
	})
}

func TestAListPastTheMemoryLimitIsRefusedWhole(t *testing.T) {
	inRig(t, func(r *rig) {
		r.b.emit("ADDED", strings.Repeat("y", 1<<20))
		got := r.get(things)
		equal(r, got.status, "429")
		r.contains(got.Message, "--max-cache-bytes")
		r.b.fail(refusing(http.StatusForbidden))
		equal(r, r.get(things).Items, "[a/x c/x]")
	})
}

func TestAListWaitsForRoomAndNoClusterIsBlamedForThat(t *testing.T) {
	for _, c := range []struct {
		fullFor time.Duration
		isLate  bool
		want    string
	}{{5 * time.Second, false, "200"}, {time.Minute, false, "429"}, {5 * time.Second, true, "429"}} {
		inRig(t, func(r *rig) {
			others := []*fair.Hold{fairtest.Holds(r.memory)(r.Context()), fairtest.Holds(r.memory)(r.Context())}
			for _, other := range others {
				equal(r, other.Take(1) && other.Take(1<<20-1), "true") // only a part that has begun may have the last of it
				defer other.Close()
			}
			defer time.AfterFunc(c.fullFor, others[0].Close).Stop()
			if c.isLate {
				r.b.fail(hanging)
			}
			got := r.get(someThings)
			equal(r, got.status, c.want)
			if equal(r, got.warnings, ""); got.status == http.StatusOK {
				equal(r, got.Items, "[a/x b/x c/x]")
			} else {
				r.contains(got.Message, "memory for requests is full")
			}
		})
	}
}

func TestOnlyAFleetThatIsBusyEverywhereSaysWhenToRetry(t *testing.T) {
	inRig(t, func(r *rig) {
		for code, want := range map[int]string{http.StatusTooManyRequests: "3", http.StatusServiceUnavailable: ""} {
			r.failAll(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", "3")
				w.WriteHeader(code)
			})
			response := r.open(http.MethodGet, things, "")
			_ = response.Body.Close()
			equal(r, response.StatusCode, fmt.Sprint(code))
			equal(r, response.Header.Get("Retry-After"), want)
		}
	})
}

func TestWarningsStaySmallAndNameTheMissingClustersFirst(t *testing.T) {
	var all replies[bool]
	for i := range 300 {
		name := fmt.Sprint("arn:aws:eks:eu-west-1:111122223333:cluster/c", i)
		r := reply[bool]{Member: Member{Name: name}, header: http.Header{"Warning": {`299 - "deprecated"`}}}
		r.err = answer.NewStatus(http.StatusNotFound, fmt.Sprintf("%s\r\n%s", name, strings.Repeat("é", 1000)))
		r.header.Add("Warning", answer.Warning(r.err.Error()))
		all = append(all, r)
	}
	all[299].err = errors.New("it is down")
	text := strings.Join(all.warnings(), "")
	if len(text) > 4000 || !strings.Contains(text, `c299\": it is down`) || strings.Count(text, "deprecated") != 1 ||
		!strings.Contains(text, "and 297 more") || strings.ContainsAny(text, "\r\n") {
		t.Errorf("%d bytes: %s", len(text), text)
	}
}

func TestAQualifiedNameLeadsBackToItsCluster(t *testing.T) {
	inRig(t, func(r *rig) {
		r.c.name = "arn:1/c@d"
		var mu sync.Mutex
		var asked []string
		for _, f := range []*fake{r.a, r.b, r.c} {
			f.fail(func(w http.ResponseWriter, in *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				var review authorizationv1.SelfSubjectAccessReview
				_ = json.NewDecoder(in.Body).Decode(&review)
				said := in.URL.Path + " " + in.URL.Query().Get("fieldSelector")
				if a := review.Spec.ResourceAttributes; a != nil {
					said = a.Namespace + "/" + a.Name
				}
				asked = append(asked, strings.TrimSpace(f.name+" "+said))
				refusing(http.StatusNotFound)(w, in)
			})
		}
		const shop, review = "/api/v1/namespaces/shop", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
		for request, want := range map[string]string{
			shop + "@b/pods/web/log": "[b " + shop + "/pods/web/log]",
			shop + "%40b/pods":       "[b " + shop + "/pods]",
			shop + "@b":              "[b " + shop + "]",
			"/views/mine" + shop + "@arn:1~2Fc~40d/pods":      "[arn:1/c@d /views/mine" + shop + "/pods]",
			shop + "@a/roles/x@b":                             "[a " + shop + "/roles/x@b]",
			shop + "@a/roles?fieldSelector=metadata.name=x@b": "[a " + shop + "/roles metadata.name=x@b]",
			shop + "@gone/pods":                               "[]",
			shop + "@a/pods?fieldSelector=spec.nodeName=n@b":  "[]",
			things + "/x@y@a/status":                          "[a " + things + "/x@y/status]",
			things + "?fieldSelector=spec.nodeName=n@a,k=v":   "[a " + things + " k=v,spec.nodeName=n]",
			things + "?fieldSelector=metadata.namespace!=x@a": "[a " + things + " metadata.namespace!=x arn:1/c@d " + things + " b " + things + "]",
			`{"namespace":"shop@b","name":"x@a"`:              "[b shop/x@a]",
			`{"name":"x@a"`:                                   "[a /x]",
		} {
			if asked = nil; strings.HasPrefix(request, "{") {
				r.do(http.MethodPost, review, `{"spec":{"resourceAttributes":`+request+`,"verb":"get"}}}`)
			} else {
				r.get(request)
			}
			equal(r, slices.Sorted(slices.Values(asked)), want)
		}
	})
}

// cached is a member whose pages are the cache's.
type cached struct {
	read.Reader
	list wire.List
}

func (c cached) List(context.Context, read.Request) (*read.Page, error) {
	return &read.Page{List: c.list, Source: source.Cache}, nil
}

func TestListsShareTheCachesObjectsAndTakeOneTurn(t *testing.T) {
	item := `{"metadata":{"name":"x","namespace":"n"},"data":"` + strings.Repeat("x", 1<<20) + `"}`
	list, err := (&wire.Decoder{Encoding: wire.JSON}).List([]byte(`{"kind":"ThingList","apiVersion":"v1","metadata":{},"items":[` + item + `]}`))
	if err != nil {
		t.Fatal(err)
	}
	var turns []int
	member := Member{Name: "a", Reader: cached{list: *list}, State: func() status.ClusterState { return status.ClusterReady }}
	member.AwaitTurn = func(_ context.Context, size int) (func(), error) {
		turns = append(turns, size)
		return func() {}, nil
	}
	fleet := reader{Server: New(Options{Memory: fairtest.Holds(fair.NewMemory(0, budget.New(4, 0)))}), members: []Member{member}}
	var sent []*wire.Object
	for range 2 {
		page, err := fleet.List(t.Context(), read.Request{})
		if err != nil || page.Items[0] != list.Items[0] {
			t.Fatalf("the list has a copy, or fails with %v", err)
		}
		for o := range page.All() {
			sent = append(sent, o)
		}
	}
	if sent[0] != sent[1] || sent[0].Key != "n@a/x" || !slices.Equal(turns, []int{len(item), len(item)}) {
		t.Errorf("%s is copied for each list, or the turns are %v", sent[0].Key, turns)
	}
}
