package proxy

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

func TestZeroOptionsAndSettingsMeanTheDefaults(t *testing.T) {
	r := newRig(t, nil)
	if got := r.common.Settings; !reflect.DeepEqual(got, DefaultOptions().Settings) {
		t.Errorf("the proxy has %+v", got)
	}
	r.SetClusters([]Member{{Name: "test", Cluster: r.table.Load().AtRoot.Cluster}}, "test")
	before := r.table.Load().AtRoot
	r.SetClusters([]Member{{Name: "test", Cluster: before.Cluster, Settings: settings.DefaultCluster()}}, "test")
	if r.table.Load().AtRoot != before {
		t.Errorf("the cluster restarted: it had %+v", before.Settings)
	}
}

func TestUnusableOptionsAreAnErrorThatNamesThem(t *testing.T) {
	taken, badOrigin := Options{Registerer: prometheus.NewRegistry()}, DefaultOptions()
	if _, err := New(taken); err != nil {
		t.Fatal(err)
	}
	badOrigin.Settings.CORSAllowedOrigins = []string{"("}
	for want, opts := range map[string]Options{
		"StalledConsumerTimeout": {Settings: settings.Proxy{AccessLog: true}},
		"cors-allowed-origins":   badOrigin,
		"metrics":                taken,
	} {
		if _, err := New(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error about %s, got %v", want, err)
		}
	}
}

func TestAnUnusableMemberAnswers503AndKeepsTheCauseFromStrangers(t *testing.T) {
	r := newRig(t, nil)
	c := r.table.Load().AtRoot.Cluster
	r.SetClusters([]Member{
		{Name: "invalid", Cluster: c, Settings: settings.Cluster{Mode: settings.ModeForward}},
		{Name: "twice", Cluster: c}, {Name: "twice", Cluster: c},
	}, "")
	for i, want := range []string{"AuthorizationTTL", errSameName.Error()} {
		member := r.Report().Clusters[i]
		answer, _ := r.get("/k8s/clusters/" + member.Name + "/api")
		if answer.Code != http.StatusServiceUnavailable || strings.Contains(answer.Body.String(), want) {
			t.Errorf("%s answers %d %s", member.Name, answer.Code, answer.Body)
		}
		if member.State != status.ClusterDown || !strings.Contains(member.LastError.Cause, want) {
			t.Errorf("%s is %s: %v", member.Name, member.State, member.LastError)
		}
	}
}

func TestNothingIsServedOrStartedOnceRunHasReturned(t *testing.T) {
	r := newRig(t, nil)
	member := r.members[0]
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r.Run(ctx)
	r.SetClusters([]Member{member}, member.Name)
	answer, _ := r.get("/api")
	if answer.Code != http.StatusServiceUnavailable || len(r.Report().Clusters) > 0 {
		t.Errorf("it answers %d, and has %+v", answer.Code, r.Report().Clusters)
	}
}
