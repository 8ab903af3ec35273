package main

import (
	"net/http"
	"strings"

	"github.com/watchproxy/watchproxy/test/bed"
)

// showView lists all of a tenant's namespaces, directly and through the view. It returns the tenant's kubeconfig.
func (d *demo) showView(proxy *bed.Proxy) string {
	tenant := d.cluster.NewUser()
	for namespace, isOwn := range map[string]bool{"shop": true, "checkout": true, "payroll": false} {
		d.direct.Create(bed.ConfigMaps(d.direct.CreateNamespace(namespace)), bed.ConfigMap("settings", namespace))
		if isOwn {
			d.direct.Grant(tenant, namespace, bed.Read("configmaps"))
		}
	}
	all, mine := bed.ConfigMaps(""), proxy.View("mine")
	code := d.cluster.Client(tenant).Do(http.MethodGet, all, nil).Code
	d.screen.done("A tenant with two of three namespaces lists ConfigMaps in all. The API server says %d %s",
		code, http.StatusText(code))

	var keys []string
	for _, item := range bed.NewClient(d.t, mine, tenant).List(all).Items {
		keys = append(keys, item.Key())
	}
	d.screen.done("At /views/mine the tenant gets its own, in one list: %s", strings.Join(keys, ", "))
	return bed.Kubeconfig(d.t, bed.KubeContext{Name: "tenant", Endpoint: mine, User: tenant})
}
