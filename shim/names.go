package shim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
	"github.com/watchproxy/watchproxy/status"
)

// nameCheckInterval is how soon a CRD that comes later clears its name. It also bounds one check.
const nameCheckInterval = 5 * time.Minute

// name is a glob, and the setting that has it.
type name struct{ setting, glob string }

// customNames are the globs in the settings that only a cluster can judge.
func customNames(c settings.Cluster, views map[string]settings.View) []name {
	lists := map[string]settings.Resources{
		"--no-cache": c.NoCache, "--session-reads": c.SessionReads, "--poll": c.Poll, "--hide": c.Shim.Hide,
	}
	for view, v := range views {
		lists[fmt.Sprintf("view %q: label-selectors", view)] = slices.Sorted(maps.Keys(v.LabelSelectors))
		lists[fmt.Sprintf("view %q: field-selectors", view)] = slices.Sorted(maps.Keys(v.FieldSelectors))
	}
	var names []name
	for _, setting := range slices.Sorted(maps.Keys(lists)) {
		for _, glob := range lists[setting].Custom() {
			names = append(names, name{setting, glob})
		}
	}
	return names
}

// CheckNames judges each glob of the settings and the views that matches no built-in resource. Its error is nil if
// the cluster may have such a resource. It reads discovery with the proxy's credential, and sends nothing without
// one, or without such a glob.
func (s *Shim) CheckNames(ctx context.Context, views map[string]settings.View) (byGlob map[string]error, err error) {
	names := customNames(s.opts.Settings, views)
	if len(names) == 0 || s.opts.Own == nil {
		return nil, nil
	}
	reader := discovery.Reader{Consumer: upstream.Client{Transport: s.opts.Own}, Configured: s.configured}
	versions, err := reader.Walk(ctx)
	if err != nil {
		return nil, err
	}
	byGlob = map[string]error{}
	for _, n := range names {
		if err := (settings.Resources{n.glob}).ValidateAmong(offered(versions, n.glob)); err != nil {
			byGlob[n.glob] = fmt.Errorf("%s: %w", n.setting, err)
		} else {
			byGlob[n.glob] = nil
		}
	}
	return byGlob, nil
}

// offered returns the resources that a glob might match. A group that did not answer may have any, but only for
// a glob with a group: one dead APIService would else excuse every misspelling.
func offered(versions []discovery.Version, glob string) []schema.GroupResource {
	resource, _, hasGroup := strings.Cut(strings.ToLower(glob), ".")
	var all []schema.GroupResource
	for _, v := range versions {
		if unread := v.WithResource(resource).GroupResource(); v.Err != nil && hasGroup &&
			(settings.Resources{glob}).Match(unread) {
			all = append(all, unread)
		}
		for _, r := range v.Resources {
			all = append(all, r.GroupResource())
		}
	}
	return all
}

// followNames logs and reports the names that match nothing, until there is none or ctx ends.
func (s *Shim) followNames(ctx context.Context) {
	var last []status.Shim
	_ = wait.PollUntilContextCancel(ctx, nameCheckInterval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, nameCheckInterval)
		defer cancel()
		byGlob, err := s.CheckNames(ctx, nil)
		if err != nil {
			s.opts.Log.Debug().Err(err).Msg("can't check the settings' resources against discovery")
			return false, nil
		}
		var report []status.Shim
		for _, glob := range slices.Sorted(maps.Keys(byGlob)) {
			if byGlob[glob] == nil {
				continue
			}
			entry := status.Shim{Endpoint: "/apis", Detail: byGlob[glob].Error()}
			if report = append(report, entry); !slices.Contains(last, entry) {
				s.opts.Log.Warn().Str("detail", entry.Detail).Msg("a setting names a resource that the cluster lacks")
			}
		}
		last = report
		s.unknownNames.Store(&report)
		return len(report) == 0, nil
	})
}
