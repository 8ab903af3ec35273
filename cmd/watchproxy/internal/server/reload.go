package server

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Files are polled, because a mounted Secret changes by a swap of symbolic links, which notifications miss.

// followClusters reloads the config file and the kubeconfigs, and rewrites the kubeconfigs that we keep.
// It applies an edit to a cluster Secret at once.
func (s *server) followClusters(ctx context.Context) {
	configFile, restart, unserved := s.subject("config file"), s.subject("restart"), s.subject("cluster settings")
	kubeconfigs, written, urls := s.subject("kubeconfig"), s.subject("written kubeconfig"), s.subject("cluster URLs")
	strays := s.subject("default-cluster")
	apply := func(loadErr error) {
		kubeconfigs.report(false, errors.Join(loadErr, s.clusters.Apply(s.proxy)))
		s.root.isServed.Store(s.clusters.AtRoot() != "")
		strays.report(false, s.root.fault())
		if s.attachments != nil {
			s.attachments.publish(s.clusters.Entries())
		}
	}
	reload := func() {
		options, needRestart, err := s.CommandLine.Reload(s.Options)
		if err == nil {
			err = s.proxy.SetViews(options.Views)
		}
		if err != nil {
			configFile.report(false, keepsLastGood(err))
		} else {
			configFile.report(!reflect.DeepEqual(options, s.clusters.options), nil)
			restart.report(false, restartFor(needRestart))
			s.clusters.configure(options)
		}
		apply(s.clusters.refresh())
		if s.attachments != nil && s.attachments.Table().MayRefuseContested() {
			urls.report(false, s.proxy.CheckURLs())
		} else {
			urls.report(false, nil)
		}
		unserved.report(false, s.clusters.checkSettings())
		written.report(false, errors.Join(s.writePodKubeconfig(), s.writeOwnKubeconfig()))
	}

	var edited <-chan struct{}
	if s.clusters.secrets != nil {
		edited = s.clusters.secrets.Changed()
	}
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-edited:
			apply(s.clusters.refreshSecrets())
		case <-due.C:
			reload()
			due.Reset(s.Options.ReloadInterval)
		}
	}
}

// followSecrets reloads the certificate, the signing keys and the deny list, and keeps the pod's trust.
// No cluster can hold it up.
func (s *server) followSecrets(ctx context.Context) {
	certificate, tokens := s.subject("serving certificate"), s.subject("signing keys and deny list")
	podTrust := s.subject("pod trust")
	wait.UntilWithContext(ctx, func(context.Context) {
		podTrust.report(false, s.writePodTrust())
		changed, err := s.certificate.Refresh()
		certificate.report(changed, errors.Join(keepsLastGood(err), s.certificate.Check(s.Options.TLSHosts)))
		if s.tokens != nil {
			changed, err = s.tokens.Reload()
			tokens.report(changed, keepsLastGood(err))
		}
	}, s.Options.ReloadInterval)
}

func keepsLastGood(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; its last good state stays in use", err)
}

func restartFor(keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("these keys of the config file take effect only at a restart: %s", strings.Join(keys, ", "))
}
