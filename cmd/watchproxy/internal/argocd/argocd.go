// Package argocd points Argo CD's cluster Secrets at the proxy, and back.
//
// Each Secret is changed by one patch, which fails if the Secret has changed since it was read. None is ever
// created or deleted, and one that can't be moved is left as it is and costs the others nothing.
package argocd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// concurrency keeps a few clusters that don't answer from holding up a fleet.
const concurrency = 8

// Fleet is the cluster Secrets of one Argo CD.
type Fleet struct {
	Client    kube.Client
	Namespace string
	// Clusters chooses by name. Without any, all are chosen.
	Clusters []string
	// DryRun changes no Secret.
	DryRun bool
}

// Outcome is what came of one Secret.
type Outcome struct {
	// Secret is as the move leaves it, or would.
	Secret clustersecret.Secret
	Result Result
	Note   string
}

// Result is an Outcome in a word or two.
type Result string

// The results.
const (
	Attached  Result = "attached"
	Detached  Result = "detached"
	Unchanged Result = "unchanged"
	// Direct is the result of Argo CD's own cluster.
	Direct    Result = "stays direct"
	LeftAlone Result = "left alone"
)

// edit is a Secret's next config, and its next annotation or "" for none.
type edit struct {
	config     []byte
	annotation string
	note       string
}

// planner works out the edit of one Secret. It is also given all of Argo CD's.
type planner func(ctx context.Context, s *clustersecret.Secret, all []clustersecret.Secret) (edit, error)

// Detach restores each Secret. It needs no proxy.
func (f Fleet) Detach(ctx context.Context) ([]Outcome, error) {
	return f.move(ctx, Detached, func(_ context.Context, s *clustersecret.Secret, _ []clustersecret.Secret) (edit, error) {
		config, err := clustersecret.Detach(s)
		e := edit{config: config}
		if access, _ := clustersecret.ArgoCD.Access(s); !isAnnotated(s) && access.Cluster.ProxyURL != "" {
			e.note = "it keeps its proxyUrl; if that is watchproxy's, its " + clustersecret.Annotation + " annotation was lost"
		}
		return e, err
	})
}

// Attach points each Secret at the proxy. With check, only those that the proxy is seen to serve.
func (f Fleet) Attach(ctx context.Context, proxy clustersecret.Proxy, check bool) ([]Outcome, error) {
	return f.move(ctx, Attached, attacher{proxy, check}.plan)
}

func (f Fleet) move(ctx context.Context, done Result, plan planner) ([]Outcome, error) {
	list, err := clustersecret.ArgoCD.List(ctx, f.Client, f.Namespace)
	if err != nil {
		return nil, fmt.Errorf("can't list Secrets in namespace %q: %w", f.Namespace, err)
	}
	outcomes, err := f.choose(list.Items)
	if err != nil {
		return nil, err
	}
	var moves errgroup.Group
	moves.SetLimit(concurrency)
	for i := range outcomes {
		o := &outcomes[i]
		// One that got the name in-cluster after it was attached can still be detached.
		if clustersecret.IsInCluster(&o.Secret) && (done == Attached || !isAnnotated(&o.Secret)) {
			o.Result, o.Note = Direct, "Argo CD's own cluster, which it reaches with its pod's CA"
			continue
		}
		moves.Go(func() error {
			e, err := plan(ctx, &o.Secret, list.Items)
			if err == nil {
				err = f.apply(ctx, o, e, done)
			}
			if err != nil {
				o.Result, o.Note = LeftAlone, err.Error()
			}
			return nil
		})
	}
	return outcomes, moves.Wait()
}

func isAnnotated(s *clustersecret.Secret) bool {
	_, annotated := s.Annotations[clustersecret.Annotation]
	return annotated
}

// choose fails before anything is changed if a name is not there, since it is most likely mistyped.
func (f Fleet) choose(secrets []clustersecret.Secret) ([]Outcome, error) {
	if len(secrets) == 0 {
		return nil, fmt.Errorf("namespace %q has none of Argo CD's cluster Secrets", f.Namespace)
	}
	var outcomes []Outcome
	missing := slices.Clone(f.Clusters)
	for _, s := range secrets {
		name := clustersecret.ArgoCDName(&s)
		if len(f.Clusters) == 0 || slices.Contains(f.Clusters, name) {
			outcomes = append(outcomes, Outcome{Secret: s})
			missing = slices.DeleteFunc(missing, func(wanted string) bool { return wanted == name })
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("namespace %q has no cluster Secret for %q; nothing was changed", f.Namespace, missing)
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int {
		return strings.Compare(clustersecret.ArgoCDName(&a.Secret), clustersecret.ArgoCDName(&b.Secret))
	})
	return outcomes, nil
}

func (f Fleet) apply(ctx context.Context, o *Outcome, e edit, done Result) error {
	s := &o.Secret
	if bytes.Equal(e.config, s.Data["config"]) && e.annotation == s.Annotations[clustersecret.Annotation] {
		o.Result, o.Note = Unchanged, e.note
		return nil
	}
	if !f.DryRun {
		if err := f.patch(ctx, s, e); err != nil {
			return err
		}
	}
	*s = edited(*s, e)
	notes := slices.DeleteFunc([]string{e.note, ownerNote(s)}, func(note string) bool { return note == "" })
	o.Result, o.Note = done, strings.Join(notes, "; ")
	return nil
}

func (f Fleet) patch(ctx context.Context, s *clustersecret.Secret, e edit) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Data map[string][]byte `json:"data"`
	}
	patch.Metadata.ResourceVersion, patch.Data = s.ResourceVersion, map[string][]byte{"config": e.config}
	patch.Metadata.Annotations = map[string]*string{clustersecret.Annotation: nil}
	if e.annotation != "" {
		patch.Metadata.Annotations[clustersecret.Annotation] = &e.annotation
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := kube.NewPost(ctx, clustersecret.Path(s.Namespace)+"/"+s.Name, body)
	request.Method = http.MethodPatch
	request.Header.Set("Content-Type", "application/merge-patch+json")
	_, _, err = f.Client.Read(request)
	switch {
	case kube.Code(err) == http.StatusConflict:
		return errors.New("it changed meanwhile; run the command again")
	case err != nil && !kube.IsAnswer(err):
		return fmt.Errorf("its patch got no answer, and may have been applied; run the command again: %w", err)
	}
	return err
}

// ownerNote warns of a Secret that something else keeps. Terraform leaves no mark that this could find.
func ownerNote(s *clustersecret.Secret) string {
	owner := s.Labels["app.kubernetes.io/managed-by"]
	switch {
	case len(s.OwnerReferences) > 0:
		owner = "its " + s.OwnerReferences[0].Kind
	case s.Annotations["argocd.argoproj.io/tracking-id"] != "":
		owner = "its Application"
	case s.Labels["kustomize.toolkit.fluxcd.io/name"] != "":
		owner = "its Kustomization"
	case owner == "":
		return ""
	}
	return owner + " may undo this: see --output yaml"
}
