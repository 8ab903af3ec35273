package attach

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
)

var serviceHost = regexp.MustCompile(`^([a-z0-9-]+)\.([a-z0-9-]+)\.svc(\.|$)`)

func serviceOf(u *url.URL) (namespace, name string, ok bool) {
	match := serviceHost.FindStringSubmatch(u.Hostname())
	if match == nil {
		return "", "", false
	}
	return match[2], match[1], true
}

// ChartSecret returns where the chart keeps the certificate of the Service that a URL names, if it names one.
func ChartSecret(proxyURL *url.URL) (namespace, name string, ok bool) {
	namespace, name, ok = serviceOf(proxyURL)
	return namespace, name + "-tls", ok
}

type service struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Ports []struct {
			Name string `json:"name"`
			Port int    `json:"port"`
		} `json:"ports"`
	} `json:"spec"`
}

// followedAnnotation, on the chart's Service, has the namespaces of its --cluster-secrets.
const followedAnnotation = "watchproxy.io/cluster-secrets"

// CheckChart fails if a URL names the chart's Service, but not its port for CONNECT. Where the proxy can't be
// asked, nothing else keeps a wrong port from cutting off every cluster. A Service that can't be read passes.
// It returns the namespaces whose Secrets the Service says that the proxy follows.
func CheckChart(ctx context.Context, client kube.Client, proxyURL *url.URL) (followed []string, err error) {
	namespace, name, ok := serviceOf(proxyURL)
	if !ok {
		return nil, nil
	}
	request := kube.NewGet(ctx, "/api/v1/namespaces/"+namespace+"/services/"+name, nil, "application/json")
	s, _ := kube.JSON[service](client, request) // the user may have no right to it
	if s.Labels["app.kubernetes.io/name"] != "watchproxy" || s.Labels["app.kubernetes.io/instance"] == "" {
		return nil, nil
	}
	for _, port := range s.Spec.Ports {
		if port.Name != "connect" {
			continue
		}
		if strconv.Itoa(port.Port) != cmp.Or(proxyURL.Port(), "80") {
			return nil, fmt.Errorf("--proxy-url: Service %s/%s takes CONNECT at port %d", namespace, name, port.Port)
		}
		return strings.Split(s.Annotations[followedAnnotation], ","), nil
	}
	return nil, fmt.Errorf(`--proxy-url: Service %s/%s has no port named "connect"; `+
		"set the chart's clusterSecrets.namespaces", namespace, name)
}
