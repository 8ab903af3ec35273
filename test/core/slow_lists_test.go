package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// readSlowly starts lists that are read too slowly to finish, but never stall, until stop.
func (f *fixture) readSlowly(proxy *bed.Proxy, user bed.User, path string, count int) (stop func()) {
	transport := proxy.Transport(f.t, user, bed.HTTP2)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
	ctx, cancel := context.WithCancel(f.t.Context())
	var readers sync.WaitGroup
	for range count {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, proxy.URL+path, nil)
		bed.Check(f.t, err)
		request.Header.Set("Authorization", "Bearer "+user.Token)
		response, err := transport.RoundTrip(request) //nolint:bodyclose // its reader does
		bed.Check(f.t, err)
		if response.StatusCode != http.StatusOK {
			f.t.Fatalf("a slow list got %s", response.Status)
		}
		readers.Go(func() {
			defer response.Body.Close()
			for bed.Sleep(ctx, 100*time.Millisecond) {
				_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // it may be cut off
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
	}
}

func TestAUserWhoReadsFleetListsSlowlyKeepsNobodyElseFromTheirs(t *testing.T) {
	f := newFixture(t)
	// Four lists of both clusters' Secrets fill the half of the cache that is for such lists.
	const clusters, objects, kib = 2, 2, 480
	for i := range objects {
		name := fmt.Sprint("bulk-", i)
		f.admin.Create(f.configMaps, bulky(name, kib))
		f.admin.Create(f.secrets, named(name).With(bed.Map{"data": bed.Map{"value": strings.Repeat("x", kib<<10)}}))
	}
	config := bed.WriteFile(t, "config.yaml", fmt.Appendf(nil, "views: {some: {namespaces: [%s]}}", f.namespace))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t,
			bed.KubeContext{Name: "east", Endpoint: f.Endpoint, User: bed.Admin},
			bed.KubeContext{Name: "west", Endpoint: f.Endpoint, User: bed.Admin}),
		Args: []string{"--all-contexts", "--config", config, "--max-cache-bytes=16Mi", shareAtOnce},
	})
	newUser := func() (own, forFleet bed.User) {
		own = f.NewUser()
		f.admin.Grant(own, "", bed.Read("configmaps"), bed.Read("secrets"))
		return own, proxy.Issue("--fleet", "--context=east", "--context=west", "--as", own.Name)
	}
	_, slow := newUser()
	polite, politeForFleet := newUser()
	const fleet, protobuf = "/k8s/clusters/*", "application/vnd.kubernetes.protobuf"
	expectWhole := func(response *bed.Response, want int) {
		t.Helper()
		if got := bytes.Count(response.Body, []byte("bulk-")); got != want {
			t.Errorf("the list has %d objects, want %d", got, want)
		}
	}
	east := bed.NewClient(t, proxy.Cluster("east"), polite)

	for _, each := range []struct {
		slowly   string
		politely func()
	}{
		{f.secrets, func() { expectWhole(proxy.Client(politeForFleet).Get(fleet+f.secrets), clusters*objects) }},
		{f.secrets, func() { expectWhole(east.With("Accept", protobuf).Get("/views/some/api/v1/secrets"), objects) }},
		{f.secrets, func() {
			bed.Eventually(t, func() error { // it doesn't wait for room, so it has some once the slow lists have had their time
				response := east.With("Accept", protobuf+";drop=metadata.managedFields").Get(f.secrets)
				if expectWhole(response, objects); bytes.Contains(response.Body, []byte("FieldsV1")) {
					return errors.New("the list has its managedFields")
				}
				return nil
			})
		}},
		{f.configMaps + "?" + anyVersion, func() {
			expectWhole(proxy.Client(politeForFleet).Get(fleet+f.configMaps+"?"+anyVersion), clusters*objects)
			expectWhole(east.Get(f.configMaps+"?"+anyVersion), objects)
		}},
	} {
		stop := f.readSlowly(proxy, slow, fleet+each.slowly, 4)
		each.politely()
		stop()
	}
}
