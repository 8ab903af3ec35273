package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	changePause = 100 * time.Millisecond
	// maxRetries is client-go's.
	maxRetries = 10
)

// witness is the polite user. Its watches stay open through all rounds.
type witness struct {
	scene
	client, fleet     *bed.Client
	shared, dedicated *bed.Watch
}

func (s scene) newWitness(user bed.User) *witness {
	w := &witness{scene: s, client: s.proxy.Client(user), fleet: s.proxy.Client(s.fleetToken(user))}
	from := "?resourceVersion=" + s.direct.List(s.busy).Metadata.ResourceVersion
	w.shared, w.dedicated = w.client.Watch(s.busy+from), w.client.Watch(s.secrets+from)
	w.client.Get(s.large + "?resourceVersion=0")
	return w
}

// work makes changes that the careless are sent too, and expects each of them, until ctx ends.
func (w *witness) work(ctx context.Context, t bed.T) (slowest time.Duration) {
	expect := func(watch *bed.Watch, changed bed.Object) {
		if event := watch.Expect(bed.Modified, changed.Name); event.Object.ResourceVersion != changed.ResourceVersion {
			t.Fatalf("the polite user got %v in place of %v", event, changed)
		}
	}
	patch := func(path string, change bed.Map) (changed bed.Object) {
		sendPolitely(t, w.client, http.MethodPatch, path, change).Decode(t, &changed)
		return changed
	}
	list := func(client *bed.Client, path string, want int) {
		began := time.Now()
		body := sendPolitely(t, client, http.MethodGet, path+"?resourceVersion=0", nil).Body
		got := 0
		for i := range want + 1 {
			if name := objectName(i); bytes.Contains(body, []byte(`"`+name+`"`)) ||
				bytes.Contains(body, append([]byte{byte(len(name))}, name...)) { // in protobuf
				got++
			}
		}
		if got != want {
			t.Fatalf("the polite user's list of %s has %d objects, want %d", path, got, want)
		}
		slowest = max(slowest, time.Since(began))
	}
	for i := 0; i < 10 || bed.Sleep(ctx, changePause); i++ {
		expect(w.shared, patch(w.busy+"/"+objectName(0), configMap(25<<10)(objectName(0))))
		patch(w.lease+"/leader", bed.Map{"spec": bed.Map{"holderIdentity": fmt.Sprint(i)}})
		switch i % 5 {
		case 0:
			expect(w.shared, patch(w.busy+"/"+objectName(1), configMap(600<<10)(objectName(1))))
		case 1:
			expect(w.dedicated, w.direct.Patch(w.secrets+"/"+objectName(0), secret(400<<10)(objectName(0))))
		case 2:
			list(w.client, w.large, 40)
			list(w.client, w.small, 10)
			list(w.client, w.secrets, 4)
		case 3:
			list(w.fleet, inFleet, 4)
			list(w.client.With("Accept", asProtobuf.accept), inView, 4)
		}
	}
	return slowest
}

// sendPolitely must succeed. It asks again, as client-go does, only if the API server's own queue has refused it:
// a direct client would get the same. A refusal by the proxy is a failure.
func sendPolitely(t bed.T, client *bed.Client, method, path string, body any) *bed.Response {
	for retries := 0; ; retries++ {
		response := client.For(t).Do(method, path, body)
		seconds, err := strconv.Atoi(response.Header.Get("Retry-After"))
		isClusters := response.Source() == "forward" && response.Header.Get("X-Kubernetes-Pf-Prioritylevel-Uid") != ""
		if response.Code != http.StatusTooManyRequests || !isClusters || err != nil || retries == maxRetries {
			bed.Check(t, response.Err())
			return response
		}
		fmt.Printf("  the API server itself refused the polite user's %s\n", method)
		bed.Sleep(t.Context(), time.Duration(seconds)*time.Second)
	}
}
