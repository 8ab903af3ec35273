package argocd

import (
	"context"
	"fmt"
	"net/url"
	"regexp"

	"k8s.io/client-go/util/cert"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

var serviceHost = regexp.MustCompile(`^([a-z0-9-]+)\.([a-z0-9-]+)\.svc(\.|$)`)

// ChartSecret returns where the chart keeps the certificate of the Service that a URL names, if it names one.
func ChartSecret(proxyURL *url.URL) (namespace, name string, ok bool) {
	match := serviceHost.FindStringSubmatch(proxyURL.Hostname())
	if match == nil {
		return "", "", false
	}
	return match[2], match[1] + "-tls", true
}

// ReadCA returns the certificates under ca.crt in a Secret. The CA is never taken from the proxy itself:
// whoever answered at its URL would be given every cluster's credential.
func ReadCA(ctx context.Context, client kubeclient.Client, namespace, name string) ([]byte, error) {
	request := kubeclient.NewGet(ctx, clustersecret.Path(namespace)+"/"+name, nil, "application/json")
	secret, err := kubeclient.JSON[clustersecret.Secret](client, request)
	if err != nil {
		return nil, fmt.Errorf("can't read the proxy's CA from Secret %s/%s: %w", namespace, name, err)
	}
	certificates, err := cert.ParseCertsPEM(secret.Data["ca.crt"])
	if err != nil {
		return nil, fmt.Errorf("%s has no certificate under ca.crt", &secret)
	}
	return cert.EncodeCertificates(certificates...)
}
