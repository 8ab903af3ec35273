package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/home"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/replicas"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	// keysIntervals of --reload-interval, 30 s by default, cover a new Role's coming into force,
	// and end before the chart's liveness probe does.
	keysIntervals = 15
	// peerIntervals, 10 s by default, outlast a lost packet or a peer that is just stopping.
	peerIntervals = 5
	// homeTimeout bounds one try at the Secret or the ConfigMap.
	homeTimeout = 5 * time.Second
)

// atHome runs requests to the cluster that the proxy runs in. They are too rare to keep a connection for.
func (s *server) atHome(ctx context.Context, requests func(context.Context, kube.Client) error) error {
	opened, err := home.Open(s.Options.Kubeconfigs(), s.Options.ClusterOptions(s.Version))
	if err != nil {
		return err
	}
	defer opened.Close()
	ctx, cancel := context.WithTimeout(ctx, homeTimeout)
	defer cancel()
	return requests(ctx, kube.Client{Transport: opened.AsProxy()})
}

// fetchKeys fills the state directory from --state-secret. A replica never serves with keys that no other has.
func (s *server) fetchKeys(ctx context.Context) error {
	secret, dir := s.Options.Replicas.StateSecret, statedir.Dir(s.Options.StateDir)
	if secret == "" {
		return nil
	}
	offered, areKept, err := dir.Keys()
	if err != nil {
		return err
	}
	var shared statedir.Keys
	for giveUp := time.Now().Add(keysIntervals * s.Options.ReloadInterval); ; {
		err = s.atHome(ctx, func(ctx context.Context, client kube.Client) (err error) {
			shared, err = replicas.ShareKeys(ctx, client, secret, offered)
			return err
		})
		if err == nil {
			break
		}
		if areKept { // a container that restarts during an outage
			s.Log.Warn().Err(err).Str("secret", secret).Msg("can't read the state Secret; using the keys of the last start")
			return nil
		}
		if backoff.Sleep(ctx, s.Options.ReloadInterval/2); ctx.Err() != nil || time.Now().After(giveUp) {
			return fmt.Errorf("state-secret %s: %w; the proxy needs get, create and patch on that Secret", secret, err)
		}
	}
	if err := shared.Check(); err != nil {
		return fmt.Errorf("state-secret %s: %w; delete it to have new keys made, or name another", secret, err)
	}
	return dir.SetKeys(shared)
}

// join makes the replica ready once it is no worse than the others, and then keeps its CA published.
// In that order, so that a rollout that has stopped changes nothing for consumers.
func (s *server) join(ctx context.Context) {
	if !s.awaitParity(ctx) {
		return
	}
	configMap, subject, published := s.Options.Replicas.CAConfigMap, s.subject("ca-configmap"), ""
	if configMap == "" {
		s.joined.Store(true)
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer s.joined.Store(true) // after the first try, so that `helm install --wait` finds the ConfigMap
		// Only a change is written, or old and new replicas would take turns.
		ca, whyNone := s.certificate.root()
		content := fmt.Sprint(string(ca), whyNone)
		if content == published {
			return
		}
		err := s.atHome(ctx, func(ctx context.Context, client kube.Client) error {
			return replicas.PublishCA(ctx, client, configMap, ca, whyNone)
		})
		if err == nil {
			published = content
		} else {
			err = fmt.Errorf("can't write ConfigMap %s: %w", configMap, err)
		}
		subject.report(false, err)
	}, s.Options.ReloadInterval)
}

// awaitParity waits while another replica serves what this one can't, which stops a rollout that would break it.
// What is broken for both holds nothing up, so one cluster's outage never costs the others a replica.
func (s *server) awaitParity(ctx context.Context) bool {
	url, subject := s.Options.Replicas.PeerMetricsURL, s.subject("readiness")
	defer subject.report(false, nil)
	for lastAnswer := time.Now(); url != "" && ctx.Err() == nil; backoff.Sleep(ctx, s.Options.ReloadInterval/2) {
		if faults, isLoading := s.faultsBeside(nil); len(faults) == 0 && !isLoading {
			return true
		}
		peer, err := replicas.AskPeer(ctx, url)
		switch faults, isLoading := s.faultsBeside(&peer); {
		case errors.Is(err, replicas.ErrNoPeer), err == nil && len(faults) == 0 && !isLoading:
			return true
		case err == nil:
			lastAnswer = time.Now()
			if len(faults) > 0 {
				subject.report(false, fmt.Errorf("this replica stays unready, because another serves what it can't: %s", strings.Join(faults, "; ")))
			}
		case time.Since(lastAnswer) > peerIntervals*s.Options.ReloadInterval && ctx.Err() == nil:
			s.Log.Warn().Err(err).Msg("ready, with no replica to compare with")
			return true
		}
	}
	return ctx.Err() == nil
}

// faultsBeside names what fails here and works in the peer, or with no peer all that fails here.
// A cluster that has yet to answer or fail is no fault, and sets isLoading.
func (s *server) faultsBeside(peer *replicas.Peer) (faults []string, isLoading bool) {
	if err := s.certificate.Check(s.Options.TLSHosts); err != nil && (peer == nil || peer.CertificateIsGood) {
		faults = append(faults, err.Error())
	}
	for _, c := range s.proxy.Report().Clusters {
		switch {
		case c.IsUp() || peer != nil && !peer.IsUp[c.Name]:
		case c.LastError == nil:
			isLoading = true
		default:
			faults = append(faults, fmt.Sprintf("cluster %q: %s", c.Name, c.LastError.Cause))
		}
	}
	return faults, isLoading
}

// readiness says why the replica should get no new connections, if it shouldn't.
func (s *server) readiness() error {
	switch {
	case s.draining.Load():
		return errors.New("shutting down")
	case !s.joined.Load():
		return errors.New("not yet as good as the other replicas; `watchproxy status errors` says why")
	}
	return nil
}
