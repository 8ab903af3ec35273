package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/pods"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statusview"
	"github.com/watchproxy/watchproxy/status"
)

// podFlags make sense only for pods. --namespace is not among them: for a proxy at an address it filters.
var podFlags = []string{"all-namespaces", "selector", "admin-port"}

// statusQuery is the flags that status and top share: which proxies to ask, and what to keep of their report.
type statusQuery struct {
	cmd           *cobra.Command
	flags         *config.CommandLine
	filter        statusview.Filter
	output        string
	pods          pods.Selection
	allNamespaces bool
	timeout       time.Duration

	// finder is nil while the proxy at address is asked.
	finder  *pods.Finder
	address string
}

func newStatusQuery(cmd *cobra.Command, flags *config.CommandLine) *statusQuery {
	q := &statusQuery{cmd: cmd, flags: flags, output: "table"}
	set, filter := cmd.Flags(), &q.filter
	set.StringVarP(&q.pods.Namespace, "namespace", "n", "",
		"add up the proxies in the pods of this `NAMESPACE`, by port-forward; with --admin-listen, it is --watched-namespace")
	set.BoolVarP(&q.allNamespaces, "all-namespaces", "A", false, "add up those of every namespace")
	set.StringVarP(&q.pods.Labels, "selector", "l", "", "only the pods with these `LABELS`")
	set.Uint16Var(&q.pods.AdminPort, "admin-port", 0, "the `PORT` of the pods' --admin-listen, if a config file of your own sets it")
	set.DurationVar(&q.timeout, "request-timeout", 15*time.Second, "how long each proxy has to answer")
	set.StringArrayVar(&filter.Clusters, "cluster", nil, "only the cluster with this `NAME`; repeatable")
	set.StringSliceVar((*[]string)(&filter.Resources), "resource", nil, "only this `RESOURCE[.GROUP]`; repeatable globs")
	set.StringVar(&filter.Namespace, "watched-namespace", "", "only what covers this `NAMESPACE`")
	set.StringVar(&filter.User, "user", "", "only the rows of this `USER`")
	set.BoolVar(&filter.Unhealthy, "unhealthy", false, "only what needs attention")
	set.VarP(config.Choice(&q.output, "table", "json"), "output", "o", "json is the filtered report, with every table")
	set.AddFlagSet(flags.Pick("admin-listen"))
	return q
}

// run fetches the report, and prints it as JSON or has printTables do it.
func (q *statusQuery) run(printTables func(statusview.View) error) error {
	options, err := q.flags.Resolve()
	if err := errors.Join(err, q.filter.Resources.Validate(), q.checkFlags()); err != nil {
		return err
	}
	if err := q.choose(options); err != nil {
		return err
	}
	if q.finder != nil {
		defer q.finder.Close()
	}
	report, err := q.ask(q.cmd.Context())
	if err != nil {
		return err
	}
	for _, line := range statusview.Silent(report.Replicas) {
		warn(q.cmd, line)
	}
	view, err := q.filter.Apply(report)
	if err != nil {
		return err
	}
	if q.output != "json" {
		return printTables(view)
	}
	encoder := json.NewEncoder(q.cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(view.Report)
}

func (q *statusQuery) checkFlags() error {
	given := q.cmd.Flags().Changed
	switch {
	case q.timeout <= 0:
		return errors.New("--request-timeout must be above zero")
	case given("namespace") && q.pods.Namespace == "":
		return errors.New("--namespace needs a namespace's name") // as from an unset shell variable
	case given("namespace") && q.allNamespaces:
		return errors.New("--namespace and --all-namespaces exclude each other; give one")
	case given("admin-listen") && slices.ContainsFunc(podFlags, given):
		return errors.New("--admin-listen names one proxy, so it can't go with --all-namespaces, --selector or --admin-port")
	}
	return nil
}

// choose decides between the pods and the address.
func (q *statusQuery) choose(options *config.Options) (err error) {
	given := q.cmd.Flags().Changed
	if slices.ContainsFunc(podFlags, given) || given("namespace") && !given("admin-listen") {
		q.finder, err = q.newFinder(options)
		return err
	}
	q.address = clientconfig.LocalAddress(options.AdminListen)
	q.filter.Namespace = cmp.Or(q.filter.Namespace, q.pods.Namespace)
	if given("context") { // a cluster's name is its context's
		q.filter.Clusters = append(q.filter.Clusters, options.Contexts...)
	}
	return nil
}

// newFinder finds the cluster by kubectl's rules.
func (q *statusQuery) newFinder(options *config.Options) (*pods.Finder, error) {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	rules.ExplicitPath = options.Kubeconfig
	if q.cmd.Flags().Changed("context") {
		if len(options.Contexts) != 1 {
			return nil, errors.New("the pods are in one cluster: give one --context")
		}
		overrides.CurrentContext = options.Contexts[0]
	}
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	cluster, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is no kubeconfig to find the pods with; give --kubeconfig")
	}
	selection := q.pods
	if err == nil && selection.Namespace == "" && !q.allNamespaces {
		selection.Namespace, _, err = kubeconfig.Namespace()
	}
	if err != nil {
		return nil, err
	}
	cluster.UserAgent, cluster.Timeout = "watchproxy/"+release(), q.timeout
	return pods.NewFinder(cluster, selection)
}

func (q *statusQuery) ask(ctx context.Context) (status.Report, error) {
	if q.finder == nil {
		report, err := statusview.Fetch(ctx, statusview.Proxy{Address: q.address}, q.timeout)
		if err != nil {
			const cure = "start `watchproxy serve`, or give its --admin-listen, or the --namespace of its pods"
			return report, fmt.Errorf("no proxy answers at %s: %w; %s", q.address, err, cure)
		}
		return report, nil
	}
	proxies, err := q.finder.Find(ctx)
	if err != nil {
		return status.Report{}, err
	}
	return statusview.FetchAll(ctx, proxies, q.timeout)
}

// fetch asks again those that run has asked.
func (q *statusQuery) fetch(ctx context.Context) (statusview.View, error) {
	report, err := q.ask(ctx)
	if err != nil {
		return statusview.View{}, err
	}
	return q.filter.Apply(report)
}
