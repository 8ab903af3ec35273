package clustersecret

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/client-go/util/cert"
)

// Annotation is on each of Argo CD's Secrets that was attached in the first form, which replaced the cluster's own
// values and kept them there. It is no longer written, but users' clusters have it.
const Annotation = "watchproxy.io/direct"

// record is the content of the Annotation.
type record struct {
	// ProxyURL and ServerName are what was written. A config with neither has been put back by its owner.
	ProxyURL   string `json:"proxyUrl"`
	ServerName string `json:"serverName"`
	// Old has each value as JSON, or nil where the config had no such key.
	Old struct {
		ProxyURL   json.RawMessage `json:"proxyUrl"`
		CAData     json.RawMessage `json:"caData"`
		ServerName json.RawMessage `json:"serverName"`
		Insecure   json.RawMessage `json:"insecure"`
		NoTLS      string          `json:"tlsClientConfig"`
	} `json:"old"`
}

// withoutVersion1 returns the config with the values of the Annotation, if there is one.
func withoutVersion1(s *Secret) (object, Added, error) {
	config := object(s.Data[configKey])
	annotation, attached := s.Annotations[Annotation]
	if !attached {
		return config, Added{}, nil
	}
	var r record
	if json.Unmarshal([]byte(annotation), &r) != nil || r.ProxyURL == "" || r.ServerName == "" {
		return nil, Added{}, fmt.Errorf("its %s annotation is damaged", Annotation)
	}
	now, err := parseArgoConfig(config)
	if err != nil || now.ProxyURL != r.ProxyURL && now.TLS.ServerName != r.ServerName {
		return config, Added{}, err
	}
	var errs [4]error
	if !isSuccessor(now.TLS.CAData, r.Old.CAData) {
		_, _, errs[0] = config.swapTLS("caData", r.Old.CAData, r.Old.NoTLS)
	}
	_, _, errs[1] = config.swapTLS("serverName", r.Old.ServerName, r.Old.NoTLS)
	_, _, errs[2] = config.swapTLS("insecure", r.Old.Insecure, r.Old.NoTLS)
	_, errs[3] = config.swap("proxyUrl", r.Old.ProxyURL)
	return config, Added{ProxyURL: r.ProxyURL, ServerName: r.ServerName, IsVersion1: true}, cmp.Or(errs[:]...)
}

// isSuccessor reports whether the owner has written the cluster's next CA over the proxy's. The record doesn't have
// the proxy's CA, so only a name that the cluster's former CA had can tell.
func isSuccessor(bundle []byte, recorded json.RawMessage) bool {
	var former []byte
	_ = json.Unmarshal(recorded, &former) // with no CA, there is no successor
	formerCAs, _ := cert.ParseCertsPEM(former)
	cas, _ := cert.ParseCertsPEM(bundle)
	return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(formerCAs, func(old *x509.Certificate) bool {
			return bytes.Equal(ca.RawSubject, old.RawSubject) && !ca.Equal(old)
		})
	})
}
