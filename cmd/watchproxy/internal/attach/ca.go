package attach

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// ErrServerName means that Argo CD would refuse the proxy's certificate.
var ErrServerName = errors.New("give --tls-server-name one of its names")

// ReadCA returns the certificates under ca.crt in a Secret. The CA is never taken from the proxy itself:
// whoever answered at its URL would be given every cluster's credential.
//
// If the Secret has the proxy's certificate too, serverName must be in it. Where the proxy can't be asked,
// nothing else keeps a wrong name from cutting off every cluster.
func ReadCA(ctx context.Context, client kube.Client, namespace, name, serverName string) ([]byte, error) {
	request := kube.NewGet(ctx, clustersecret.Path(namespace)+"/"+name, nil, "application/json")
	secret, err := kube.JSON[clustersecret.Secret](client, request)
	if err != nil {
		return nil, fmt.Errorf("can't read the proxy's CA from Secret %s/%s: %w", namespace, name, err)
	}
	certificates, err := cert.ParseCertsPEM(secret.Data["ca.crt"])
	if err != nil {
		return nil, fmt.Errorf("%s has no certificate under ca.crt", &secret)
	}
	if serving, err := cert.ParseCertsPEM(secret.Data["tls.crt"]); err == nil && !serving[0].IsCA {
		if err := serving[0].VerifyHostname(serverName); err != nil {
			return nil, fmt.Errorf("the proxy's certificate in %s won't do: %w; %w", &secret, err, ErrServerName)
		}
	}
	return cert.EncodeCertificates(certificates...)
}
