package kube

import (
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubetest"
)

func TestOnlyAPositiveAnswerRulesOutAnAggregatedAPI(t *testing.T) {
	const (
		local      = `{"items":[{"spec":{}}]}`
		remote     = `{"items":[{"spec":{"service":{}}}]}`
		aggregator = `{"kind":"APIGroupList","groups":[{"name":"apiregistration.k8s.io"}]}`
		bare       = `{"kind":"APIGroupList","groups":[]}`
		crd        = `{"items":[{"metadata":{"uid":"u"}}]}`
	)
	for name, c := range map[string]struct {
		// answers are by the path's last segment. Any other path gets the refusal.
		answers map[string]string
		refusal int
		may     bool
	}{
		"a local APIService":            {map[string]string{"apiservices": local}, 403, false},
		"a remote one":                  {map[string]string{"apiservices": remote, "customresourcedefinitions": crd}, 403, true},
		"401 for all":                   {nil, 401, true},
		"403 for all":                   {nil, 403, true},
		"404 for all":                   {nil, 404, true},
		"no right to list APIServices":  {map[string]string{"apis": aggregator}, 403, true},
		"and no such CRD":               {map[string]string{"apis": aggregator, "customresourcedefinitions": `{}`}, 403, true},
		"and a CRD":                     {map[string]string{"apis": aggregator, "customresourcedefinitions": crd}, 403, false},
		"a server with no aggregator":   {map[string]string{"apis": bare}, 403, false},
		"a server with no root":         {map[string]string{"v1": `{"resources":[{"name":"things"}]}`}, 404, false},
		"a root that is something else": {map[string]string{"apis": `{}`}, 403, true},
	} {
		model := kubetest.NewCluster("things")
		link := model.NewLink()
		link.Set(kubetest.Faults{Answer: func(r kubetest.Request) *http.Response {
			if body, ok := c.answers[path.Base(r.Path)]; ok {
				return kubetest.Response(http.StatusOK, body)
			}
			return kubetest.Response(c.refusal, "")
		}})
		client := Server{SilenceTimeout: time.Minute}.Client(link, model.Collection(""), "")
		client.Group = "example.com"
		may, _ := client.MayBeAggregated(t.Context(), Resource{Custom: true})
		kubetest.Equal(t, name, may, c.may)
	}
}
