package cluster

import (
	"slices"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// checkSupported refuses a config that says something about trust or routing which a Cluster can't honour.
// To ignore such a field would send requests elsewhere, or with other rights, than the caller meant.
func checkSupported(config *rest.Config) error {
	if config == nil {
		return &diagnosis.Problem{Kind: diagnosis.Kubeconfig, Cause: "the rest.Config is nil", Cure: "Pass one."}
	}
	as := config.Impersonate
	switch {
	case config.Transport != nil:
		return unsupported("Transport", "it may hold a credential, which consumers' requests must not carry",
			"Set TLSClientConfig, Dial or WrapTransport in its place.")
	case slices.ContainsFunc(config.NextProtos, isNotHTTP):
		return unsupported("NextProtos", `only "h2" and "http/1.1" are spoken`,
			"Remove the other protocols, or negotiate them in Dial.")
	case as.UserName == "" && (as.UID != "" || len(as.Groups) > 0 || len(as.Extra) > 0):
		return unsupported("Impersonate", "UID, Groups and Extra need a UserName", "Name the user to act as.")
	case config.ExecProvider != nil && restrictsPlugins(config.ExecProvider.PluginPolicy):
		return unsupported("ExecProvider.PluginPolicy", "watchproxy runs the plugin itself, and applies no policy",
			"Check the command first, and then clear the policy.")
	}
	return nil
}

func isNotHTTP(protocol string) bool { return protocol != "h2" && protocol != "http/1.1" }

func restrictsPlugins(policy clientcmdapi.PluginPolicy) bool {
	return policy.PolicyType != "" && policy.PolicyType != clientcmdapi.PluginPolicyAllowAll || policy.Allowlist != nil
}

func unsupported(field, why, cure string) error {
	return &diagnosis.Problem{
		Kind:  diagnosis.Kubeconfig,
		Cause: "the rest.Config's " + field + " can't be honoured: " + why,
		Cure:  cure,
	}
}
