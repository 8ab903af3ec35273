// Package attach adds the proxy's CA to Argo CD's and Flux's cluster Secrets, keeps it there, and takes it out.
//
// Each Secret is changed by one patch, which fails if the Secret has changed since it was read. None is ever
// created or deleted but the CA's own, and one that can't be moved is left as it is and costs the others nothing.
package attach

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

// Fleet is the cluster Secrets of one format in one namespace.
type Fleet struct {
	Client    kube.Client
	Namespace string
	Format    *clustersecret.Format
	// Clusters chooses by name. Without any, all are chosen.
	Clusters []string
	// DryRun changes no Secret.
	DryRun bool
}

// Moved is what came of a command.
type Moved struct {
	Outcomes []Outcome
	// Authority is the CA's Secret, if a dry run's Secrets would not be served without this new state of it.
	Authority *clustersecret.Secret
}

// Outcome is what came of one Secret.
type Outcome struct {
	Cluster string
	// Secret is as the move leaves it, or would.
	Secret clustersecret.Secret
	Result Result
	Note   string

	// edit is the one that is planned, while there is no Result. needsAuthority is set if it rests on the namespace's CA.
	edit           clustersecret.Edit
	needsAuthority bool
}

// Result is an Outcome in a word or two.
type Result string

// The results.
const (
	Attached  Result = "attached"
	Detached  Result = "detached"
	Unchanged Result = "unchanged"
	// Direct is the result of Argo CD's own cluster, for a proxy that has a URL.
	Direct    Result = "stays direct"
	LeftAlone Result = "left alone"
)

// Detach restores each Secret. It needs no proxy. With an error it may still have outcomes.
func (f Fleet) Detach(ctx context.Context) (Moved, error) {
	all, outcomes, err := f.read(ctx)
	if err != nil {
		return Moved{}, err
	}
	each(outcomes, func(o *Outcome) (err error) {
		access, _ := f.Format.Access(&o.Secret)
		if access.Added.ProxyURL == "" && access.Added.CAs == nil && access.Cluster.ProxyURL != "" &&
			access.Cluster.TLSServerName != "" {
			o.Note = "it keeps its proxy URL; if that is watchproxy's, its " + clustersecret.Annotation + " annotation was lost"
		}
		o.edit, err = f.Format.Detach(&o.Secret)
		return err
	})
	// The choice comes first, or --keep-attached would undo the edits. They are the way out, so nothing keeps them back.
	if ca, damaged := findAuthority(all); ca != nil && damaged == nil && !f.DryRun {
		ca.choose(f, outcomes, false)
		err = ca.save(ctx, f.Client)
	}
	f.apply(ctx, outcomes, Detached)
	return Moved{Outcomes: outcomes}, err
}

// read returns the namespace's Secrets, and an outcome to fill in for each that is chosen. It fails if a name is not
// there, since that is most likely mistyped.
func (f Fleet) read(ctx context.Context) (all []clustersecret.Secret, outcomes []Outcome, err error) {
	all, err = clustersecret.List(ctx, f.Client, f.Namespace)
	if err != nil {
		return nil, nil, fmt.Errorf("can't list Secrets in namespace %q: %w", f.Namespace, err)
	}
	missing := slices.Clone(f.Clusters)
	for _, s := range all {
		if clustersecret.FormatOf(&s) != f.Format {
			continue
		}
		name := f.Format.Name(&s)
		if len(f.Clusters) == 0 || slices.Contains(f.Clusters, name) {
			outcomes = append(outcomes, Outcome{Cluster: name, Secret: s})
			missing = slices.DeleteFunc(missing, func(wanted string) bool { return wanted == name })
		}
	}
	switch {
	case len(missing) > 0:
		return nil, nil, fmt.Errorf("namespace %q has no cluster Secret for %q; nothing was changed", f.Namespace, missing)
	case len(outcomes) == 0:
		return nil, nil, fmt.Errorf("namespace %q has none of %s", f.Namespace, f.Format.Secrets)
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int { return strings.Compare(a.Cluster, b.Cluster) })
	return all, outcomes, nil
}

// each takes a step for the outcomes that have no result yet. An error leaves that Secret alone.
func each(outcomes []Outcome, step func(*Outcome) error) {
	var steps errgroup.Group
	steps.SetLimit(concurrency)
	for i := range outcomes {
		if o := &outcomes[i]; o.Result == "" {
			steps.Go(func() error {
				if err := step(o); err != nil {
					o.Result, o.Note = LeftAlone, err.Error()
				}
				return nil
			})
		}
	}
	_ = steps.Wait() // none fails
}

func (f Fleet) apply(ctx context.Context, outcomes []Outcome, done Result) {
	each(outcomes, func(o *Outcome) error {
		s := &o.Secret
		if _, isAnnotated := s.Annotations[clustersecret.Annotation]; !isAnnotated && bytes.Equal(o.edit.Value, s.Data[o.edit.Key]) {
			o.Result = Unchanged
			return nil
		}
		if !f.DryRun {
			if err := patch(ctx, f.Client, s, map[string][]byte{o.edit.Key: o.edit.Value}); err != nil {
				return err
			}
		}
		*s = edited(*s, o.edit)
		notes := slices.DeleteFunc([]string{o.Note, ownerNote(s)}, func(note string) bool { return note == "" })
		o.Result, o.Note = done, strings.Join(notes, "; ")
		return nil
	})
}

var errChangedMeanwhile = errors.New("it changed meanwhile; run the command again")

func patch(ctx context.Context, client kube.Client, s *clustersecret.Secret, data map[string][]byte) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Data map[string][]byte `json:"data"`
	}
	patch.Metadata.ResourceVersion, patch.Data = s.ResourceVersion, data
	patch.Metadata.Annotations = map[string]*string{clustersecret.Annotation: nil}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := kube.NewPost(ctx, clustersecret.Path(s.Namespace)+"/"+s.Name, body)
	request.Method, request.URL.RawQuery = http.MethodPatch, "fieldManager=watchproxy"
	request.Header.Set("Content-Type", "application/merge-patch+json")
	return write(client, request)
}

func write(client kube.Client, request *http.Request) error {
	_, _, err := client.Read(request)
	switch {
	case kube.Code(err) == http.StatusConflict:
		return errChangedMeanwhile
	case err != nil && !kube.IsAnswer(err):
		return fmt.Errorf("its change got no answer, and may have been made; run the command again: %w", err)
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
