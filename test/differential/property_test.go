package differential_test

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// limitRanges are written by one test only.
var limitRanges = kind{apiVersion: "v1", name: "LimitRange", resource: "limitranges"}

func pick[V any](random *rand.Rand, choices ...V) V { return choices[random.IntN(len(choices))] }

func TestRandomWatchersAndListsOfRandomWritesEqualTheServers(t *testing.T) {
	t.Parallel()
	const steps = 120
	for seed, streams := range []mode{alone, crowd, crowd} {
		t.Run(fmt.Sprint("seed ", seed, ", ", streams), func(t *testing.T) {
			random, r := rand.New(rand.NewPCG(uint64(seed), 0)), start(t, streams.flag())
			home := r.direct.NewNamespace()
			namespaces := []string{home, r.direct.CreateNamespace(home + "-b")}
			// Every selector picks this object, whose last change ends the comparison.
			versions := []string{r.fill(t, limitRanges, limitRanges.path(home), "end")}
			randomPath := func() string {
				labels := pick(random, "", "tier=web", "tier!=db", "tier in (web,db)")
				fields := pick(random, "", "", "metadata.name!=a", "metadata.name=end", "metadata.namespace="+home)
				return query(limitRanges.path(pick(random, "", home, home)), url.Values{"labelSelector": {labels}, "fieldSelector": {fields}}.Encode())
			}

			exists := map[string]bool{}
			var pairs []pair
			cached := 0
			for range steps {
				now := versions[len(versions)-1]
				switch action := random.IntN(20); {
				case action < 11:
					path, name := limitRanges.path(pick(random, namespaces...)), pick(random, "a", "b", "c")
					object, key := limitRanges.object(name, pick(random, "web", "db", "edge")), path+"/"+name
					if exists[key] && random.IntN(2) == 0 {
						r.direct.Delete(key)
						exists[key] = false
						key, object = limitRanges.path(home)+"/end", limitRanges.object("end", "web")
					} else if !exists[key] {
						r.direct.Create(path, object)
						exists[key], object = true, limitRanges.object(name, pick(random, "web", "db"))
					}
					versions = append(versions, r.direct.Patch(key, object).ResourceVersion)
				case action < 17:
					r.direct.awaitVersion(t, protobuf, limitRanges.path(""), now)
					past := "resourceVersion=" + pick(random, versions...)
					version := pick(random, "", streaming, changesOnly, past, past, past+"&allowWatchBookmarks=true")
					p := watchBoth(t, r.proxied, r.direct, pick(random, http2, http2, http1, webSocket), pick(random, formats...), randomPath(), version, now)
					if pairs = append(pairs, p); p.got.Source() == "cache" {
						cached++
					}
				case action < 19:
					f, path := pick(random, cachedFormats...), randomPath()
					got := r.proxied.list(t, f, query(path, "resourceVersion=0"))
					// A stream that began at a watcher's past version serves no list until it has caught up.
					expectOrigin(t, path, got, shared, "cache/old-data", "forward/not-current")
					got.Header.Del("Warning") // of a cut a moment ago
					expectClusterAtItsVersion(t, r.direct, f, path, got)
				default:
					r.link.CutWatches(relay.Any)
				}
			}

			last := r.direct.Patch(limitRanges.path(home)+"/end", limitRanges.object("end", "web")).ResourceVersion
			for _, p := range pairs {
				p.got.Header.Del("Warning")
				p.expectSame(t, last)
			}
			if cached < len(pairs)/2 {
				t.Errorf("only %d of %d watches began on a shared stream", cached, len(pairs))
			}
		})
	}
}
