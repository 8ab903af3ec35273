// Package doctor checks clusters as the proxy would use them, and says how to mend what is wrong.
// It changes nothing: its only writes are reviews and a dry run.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// The consumers whose needs can be checked.
const (
	ArgoCD = "argocd"
	Flux   = "flux"
)

// Options says what to check.
type Options struct {
	// For is ArgoCD, Flux, or empty for the proxy's own needs.
	For string
	// As and AsGroups are impersonated, as for an issued token. For is then checked as that user.
	As       string
	AsGroups []string
	// Resources must be usable. Without any, an identity that may use only some is no fault.
	Resources settings.Resources
	// Namespace narrows the checks of rights to the resources of one namespace.
	Namespace string
	// Timeout bounds the checks of each cluster, and so all of them.
	Timeout time.Duration

	Cluster  cluster.Options
	Settings func(cluster string) settings.Cluster
	Views    map[string]settings.View
	// Endpoints may be nil.
	Endpoints func(cluster string) []string
	NewShim   func(*cluster.Cluster, settings.Cluster) Shim
}

// Shim fills in and filters a cluster's non-resource endpoints.
type Shim interface {
	Wrap(consumer http.RoundTripper) http.RoundTripper
	Report() []status.Shim
	CheckNames(context.Context, map[string]settings.View) (byGlob map[string]error, err error)
}

// Validate names the first flag whose value makes no sense.
func (o Options) Validate() error {
	switch {
	case o.Timeout <= 0:
		return errors.New("--timeout must be positive")
	case o.As == "" && len(o.AsGroups) > 0:
		return errors.New("--as-group needs --as")
	case o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not the name of a namespace", o.Namespace)
	}
	return o.Resources.Validate()
}

// Run checks all clusters side by side.
func Run(ctx context.Context, entries []fleet.Entry, options Options) Report {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	exams := make([]*exam, len(entries))
	var all sync.WaitGroup
	for i, entry := range entries {
		exams[i] = &exam{
			Options:  options,
			entry:    entry,
			settings: options.Settings(entry.Name),
			result:   Cluster{Name: entry.Name, OK: true},
		}
		all.Go(func() { exams[i].run(ctx) })
	}
	all.Wait()
	report := Report{Clusters: make([]Cluster, len(entries))}
	for i, e := range exams {
		e.reportNames(exams)
		report.Clusters[i] = e.result
	}
	report.OK = report.Faulty() == 0
	return report
}

// exam is the checks of one cluster.
type exam struct {
	Options
	entry    fleet.Entry
	settings settings.Cluster
	// user is the proxy's name in the cluster, if the cluster tells it.
	user string
	// names has the verdict on each glob that only a cluster can judge.
	names  map[string]error
	result Cluster
}

func (e *exam) connect() (*cluster.Cluster, error) {
	if e.entry.Err != nil {
		return nil, e.entry.Err
	}
	spec := e.entry.Spec()
	if e.Endpoints != nil {
		spec.Endpoints = e.Endpoints(spec.Name)
	}
	return cluster.New(spec, e.Cluster)
}

func (e *exam) run(ctx context.Context) {
	upstream, err := e.connect()
	if err != nil {
		e.fault("kubeconfig", diagnosis.Of(diagnosis.Attempt{Cluster: e.entry.Name}, err))
		return
	}
	defer upstream.Close()
	e.result.Server = upstream.Server()
	// The first request gets all the time, since it may wait for an exec plugin.
	own := client{
		cluster:   upstream.Name(),
		identity:  upstream.Identity(),
		transport: upstream.AsProxy(),
		timeout:   e.Timeout,
	}
	connected := e.checkConnection(ctx, own)
	defer e.checkEachServer(ctx, upstream) // last, since one that hangs takes long
	if !connected {
		return
	}
	premises := upstream.Premises(e.settings.Assume)
	e.checkPremises(ctx, upstream, premises)
	if !upstream.HasCredential() && e.As == "" {
		e.note("credential", "The proxy has no credential here, so each consumer's watch is a dedicated one. "+
			"Give it one to share watches, or to check more.")
		return
	}
	own.timeout = e.Timeout / 3 // one API that hangs must leave time for the others
	e.checkCredential(ctx, own)
	if isKCPRoot(ctx, own) {
		e.note("discovery", "This is kcp, with no workspace in the URL, so consumers name theirs. "+
			"To check one, give it a context whose server ends in /clusters/WORKSPACE.")
		return
	}
	consumer, ok := e.checkImpersonation(ctx, own, premises)
	if !ok {
		return
	}
	subject := own
	if e.For != "" {
		subject = consumer
	}

	// Through the shim, the checks see what a consumer would: endpoints filled in, and kinds hidden.
	filler := e.NewShim(upstream, e.settings)
	shimmed := subject
	shimmed.transport = filler.Wrap(subject.transport)
	e.checkEndpoints(ctx, shimmed)
	resources := e.checkDiscovery(ctx, shimmed)
	for _, used := range filler.Report() {
		e.note("shim", "The proxy steps in at "+used.Endpoint+": "+used.Detail)
	}
	e.checkNames(ctx, filler)
	e.checkEachScope(ctx, subject, resources)
}

func (e *exam) ok(check, message string) {
	e.result.Findings = append(e.result.Findings, Finding{Check: check, Level: LevelOK, Message: message})
}

func (e *exam) note(check, message string) {
	e.result.Findings = append(e.result.Findings, Finding{Check: check, Level: LevelNote, Message: message})
}

func (e *exam) fault(check string, f *diagnosis.Fault, hide ...string) {
	e.add(check, LevelFault, f, hide)
}

func (e *exam) add(check string, level Level, f *diagnosis.Fault, hide []string) {
	e.result.OK = e.result.OK && level != LevelFault
	e.result.Findings = append(e.result.Findings, Finding{
		Check:    check,
		Level:    level,
		Kind:     f.Kind,
		Identity: f.Identity,
		Message:  f.Cause,
		Cure:     f.Cure,
		Manifest: f.Manifest,
		Hide:     hide,
	})
}
