// Package pods finds the proxies that run in a cluster, and reaches their admin addresses by port-forward.
package pods

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statusview"
)

const (
	// listInterval spares the cluster a list of pods at each of top's refreshes.
	listInterval = 15 * time.Second
	pageSize     = 500
)

// Selection says where to look.
type Selection struct {
	// Namespace is empty for all, and Labels is a selector.
	Namespace, Labels string
	// AdminPort, unless it is zero, takes the place of what the pods say.
	AdminPort uint16
}

// Finder keeps its port-forwards open from one Find to the next. It is for one goroutine.
type Finder struct {
	config    *rest.Config
	client    *rest.RESTClient
	selection Selection

	listed     time.Time
	proxies    []statusview.Proxy
	transports []portTransport
}

// NewFinder connects to nothing yet. The caller closes it.
func NewFinder(config *rest.Config, selection Selection) (*Finder, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.PodList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return &Finder{config: config, client: client, selection: selection}, err
}

// Find returns at least one proxy, or an error.
func (f *Finder) Find(ctx context.Context) ([]statusview.Proxy, error) {
	if time.Since(f.listed) < listInterval {
		return f.proxies, nil
	}
	f.Close()
	for next, isFirst := "", true; isFirst || next != ""; isFirst = false {
		var page corev1.PodList
		options := &metav1.ListOptions{
			LabelSelector: f.selection.Labels, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
			Limit: pageSize, Continue: next,
		}
		err := f.client.Get().Namespace(f.selection.Namespace).Resource("pods").
			SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx).Into(&page)
		if err != nil {
			return nil, fmt.Errorf("can't list the pods %s: %w", f.where(), err)
		}
		for i := range page.Items {
			f.add(&page.Items[i])
		}
		next = page.Continue
	}
	if len(f.proxies) == 0 {
		return nil, fmt.Errorf("no pod %s runs `watchproxy serve`", f.where())
	}
	f.listed = time.Now()
	return f.proxies, nil
}

func (f *Finder) where() string {
	where := "in any namespace"
	if f.selection.Namespace != "" {
		where = fmt.Sprintf("in namespace %q", f.selection.Namespace)
	}
	if f.selection.Labels != "" {
		where += fmt.Sprintf(" with the labels %q", f.selection.Labels)
	}
	return where + " at " + f.config.Host
}

func (f *Finder) add(pod *corev1.Pod) {
	containers := proxiesIn(pod)
	target := f.client.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	for _, container := range containers {
		proxy, port := statusview.Proxy{Name: pod.Name, Err: whyNotRunning(pod, container.Name)}, f.selection.AdminPort
		if f.selection.Namespace == "" {
			proxy.Name = pod.Namespace + "/" + proxy.Name
		}
		if len(containers) > 1 {
			proxy.Name += "/" + container.Name
		}
		if proxy.Err == nil && port == 0 {
			port, proxy.Err = adminPort(pod, container)
		}
		transport := newPortTransport(f.config, target, port)
		// An admin address on loopback answers only to such a name.
		proxy.Address, proxy.Transport = net.JoinHostPort("localhost", strconv.Itoa(int(port))), transport
		f.proxies, f.transports = append(f.proxies, proxy), append(f.transports, transport)
	}
}

// Close ends the port-forwards.
func (f *Finder) Close() {
	for _, transport := range f.transports {
		transport.CloseIdleConnections()
	}
	f.proxies, f.transports = nil, nil
}
