package server

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Files are polled, because a mounted Secret changes by a swap of symbolic links, which notifications miss.

// followClusters reloads the config file and the kubeconfigs, and rewrites the kubeconfigs that we keep.
func (s *server) followClusters(ctx context.Context) {
	configFile, restart, unserved := s.subject("config file"), s.subject("restart"), s.subject("cluster settings")
	kubeconfigs, written, urls := s.subject("kubeconfig"), s.subject("written kubeconfig"), s.subject("cluster URLs")
	wait.UntilWithContext(ctx, func(context.Context) {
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
		err = s.clusters.refresh()
		kubeconfigs.report(false, errors.Join(err, s.clusters.Apply(s.proxy)))
		if s.listeners.connect != nil {
			urls.report(false, s.proxy.CheckURLs())
		}
		unserved.report(false, s.clusters.checkSettings())
		written.report(false, errors.Join(s.writePodKubeconfig(), s.writeOwnKubeconfig()))
	}, s.Options.ReloadInterval)
}

// followSecrets reloads the certificate, the signing keys and the deny list. No cluster can hold it up.
func (s *server) followSecrets(ctx context.Context) {
	certificate, tokens := s.subject("serving certificate"), s.subject("signing keys and deny list")
	wait.UntilWithContext(ctx, func(context.Context) {
		changed, err := s.certificate.Refresh()
		certificate.report(changed, keepsLastGood(err))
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
