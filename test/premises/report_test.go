package premises_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/gateway"
)

const (
	sameAnswers   = "same-answers"
	rbacOnly      = "rbac-only"
	tokensChecked = "tokens-checked"
	impersonation = "impersonation"
	sameCluster   = "same-cluster"

	shown   = "shown"
	assumed = "assumed"
	failed  = "failed"
)

var allPremises = []string{sameAnswers, rbacOnly, tokensChecked, impersonation, sameCluster}

// states has a state for each of some premises.
type states map[string]string

type premise struct{ Name, State, Detail, Cost string }

// waitPremises waits until the status of a proxy's sole cluster has the states, and returns all its premises.
func waitPremises(t *testing.T, proxy *bed.Proxy, want states) (premises []premise) {
	t.Helper()
	bed.Eventually(t, func() (err error) {
		var status struct {
			Clusters []struct{ Premises []premise }
		}
		proxy.Status(&status)
		if premises = status.Clusters[0].Premises; len(premises) != len(allPremises) {
			t.Fatalf("the status has the premises %+v, want %v", premises, allPremises)
		}
		for name, state := range want {
			if !slices.ContainsFunc(premises, func(p premise) bool { return p.Name == name && p.State == state }) {
				err = errors.Join(err, fmt.Errorf("%s is not %s in %+v", name, state, premises))
			}
		}
		return err
	})
	return premises
}

func TestStatusAndDoctorShowEachPremiseAndWhatAFailedOneCosts(t *testing.T) {
	t.Parallel()
	plain := bed.Shared(t)
	guarded, _ := bed.SharedWithAuthorizer(t)
	for name, c := range map[string]struct {
		upstream bed.Endpoint
		args     []string
		want     states
	}{
		"a plain API server": {plain.Endpoint, nil, states{sameAnswers: shown, rbacOnly: shown, tokensChecked: shown, impersonation: shown, sameCluster: shown}},
		"a webhook":          {guarded.Endpoint, nil, states{sameAnswers: shown, rbacOnly: failed, tokensChecked: shown}},
		"a gateway":          {gateway.Start(t, plain.Endpoint).Endpoint, nil, states{sameAnswers: failed, tokensChecked: shown, impersonation: shown}},
		"a gateway that ignores credentials": {
			gateway.Start(t, plain.Endpoint, gateway.DropImpersonation, gateway.TrustAddress(loopback, bed.Admin)).Endpoint, nil,
			states{sameAnswers: failed, tokensChecked: failed, impersonation: failed},
		},
		"assumptions": {
			gateway.Start(t, guarded.Endpoint).Endpoint, []string{"--assume=same-answers", "--assume=rbac-only"},
			states{sameAnswers: assumed, rbacOnly: assumed},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := serveAs(t, bed.Admin, c.upstream, c.args...)
			// A premise is checked when something first rests on it.
			user := bed.Shared(t).NewUser()
			// Not through a gateway, whose connection the server ends when it refuses the proxy's made-up token.
			for _, server := range []bed.Endpoint{plain.Endpoint, guarded.Endpoint} {
				bed.NewClient(t, server, bed.Admin).Grant(user, "", bed.Read("configmaps"))
			}
			for _, client := range []*bed.Client{proxy.Client(user), printed(t, proxy.Command("kubeconfig", "--server="+proxy.URL, "--as="+user.Name)).client(t)} {
				for _, path := range slices.Concat(reads(bed.ConfigMaps("default"), "a"), reads(bed.ConfigMaps("kube-system"), "a")) {
					ask(t, client, http.MethodGet, path)
				}
			}

			table := func() string {
				return bed.Output(t, bed.Watchproxy(t, "status", "premises", "--admin-listen="+strings.TrimPrefix(proxy.AdminURL, "http://")))
			}
			premises := waitPremises(t, proxy, c.want)
			rows := strings.Split(table(), "\n")
			for _, p := range premises {
				if p.Detail == "" || (p.Cost != "") != (p.State == failed) {
					t.Errorf("a premise lacks its evidence, or has a cost other than for a failure: %+v", p)
				}
				if !slices.ContainsFunc(rows, func(row string) bool {
					return strings.Contains(row, p.Name) && strings.Contains(row, c.want[p.Name])
				}) {
					t.Errorf("no row says that %s is %s:\n%s", p.Name, p.State, strings.Join(rows, "\n"))
				}
			}
			expectDoctorAgrees(t, proxy, premises, c.want, c.args)
		})
	}
}

func expectDoctorAgrees(t *testing.T, proxy *bed.Proxy, premises []premise, want states, args []string) {
	t.Helper()
	type finding struct{ Check, Level, Message, Cure string }
	var report struct {
		Clusters []struct{ Findings []finding }
	}
	bed.Check(t, json.Unmarshal([]byte(bed.Output(t, proxy.Command("doctor", append(args, "--timeout=55s", "-o=json")...))), &report))
	for _, p := range premises {
		found := slices.DeleteFunc(slices.Clone(report.Clusters[0].Findings), func(f finding) bool { return f.Check != p.Name })
		switch {
		case len(found) != 1:
			t.Errorf("doctor has %d findings about %s: %+v", len(found), p.Name, found)
		case want[p.Name] == failed && (found[0].Level != "note" || !strings.Contains(found[0].Message+" "+found[0].Cure, p.Cost)):
			t.Errorf("doctor says %+v, want a note with %q", found[0], p.Cost)
		case (want[p.Name] == shown || want[p.Name] == assumed) && found[0].Level != "ok":
			t.Errorf("doctor says %+v, want ok", found[0])
		}
	}
}
