package upstream

import (
	"context"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const aggregatorGroup = "apiregistration.k8s.io"

// MayBeAggregated reports false only when an answer shows that no aggregated API serves the resource.
// Such an API may filter by caller. A refusal shows nothing, since a server that is starting refuses everybody.
func (c *Client) MayBeAggregated(ctx context.Context, resource Resource) (bool, error) {
	if resource.BuiltIn {
		return false, nil
	}
	type apiServices struct {
		Items []struct {
			Spec struct {
				Service *struct{} `json:"service"`
			} `json:"spec"`
		} `json:"items"`
	}
	path := c.Prefix + "/apis/" + aggregatorGroup + "/v1/apiservices"
	list, err := getJSON[apiServices](ctx, c, path, byName(c.Version+"."+c.Group), string(wire.JSON))
	switch code := kubeclient.Code(err); {
	case err == nil:
		return len(list.Items) > 0 && list.Items[0].Spec.Service != nil, nil
	case code != http.StatusForbidden && code != http.StatusNotFound:
		return true, err
	}

	// Whoever may read discovery can see whether the server aggregates at all.
	groups, rootErr := getJSON[metav1.APIGroupList](ctx, c, c.Prefix+"/apis", nil, string(wire.JSON))
	isAggregator := func(group metav1.APIGroup) bool { return group.Name == aggregatorGroup }
	switch {
	case rootErr == nil && groups.Kind == "APIGroupList" && !slices.ContainsFunc(groups.Groups, isAggregator):
		return false, nil
	case rootErr != nil && !kubeclient.IsRefusal(rootErr):
		return true, rootErr
	}
	definition, definitionErr := c.Definition(ctx)
	switch {
	case definition.UID != "":
		return false, nil
	case definitionErr != nil && !kubeclient.IsRefusal(definitionErr):
		return true, definitionErr
	case kubeclient.Code(err) == http.StatusNotFound && kubeclient.Code(rootErr) == http.StatusNotFound:
		// An aggregator always has a root. That this server has none is believed if it still serves the resource.
		_, err = c.Discover(ctx)
		return err != nil, err
	default:
		return true, nil
	}
}
