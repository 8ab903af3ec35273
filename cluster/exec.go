package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const maxPluginOutput = 1 << 20

// execSpec is how to run a credential plugin. client-go's own runner can't be used:
// it has no time limit, and nothing can end a plugin that it has started.
type execSpec struct {
	command, apiVersion, installHint string
	args, env                        []string
	needsTerminal                    bool
	// cluster is set for a plugin that asked for it.
	cluster *rest.Config
}

func execSpecOf(config *rest.Config) (*execSpec, error) {
	provider := config.ExecProvider
	// The two versions have the same fields.
	version := authv1.SchemeGroupVersion.String()
	if provider.APIVersion != version && provider.APIVersion != version+"beta1" {
		return nil, fmt.Errorf("exec plugin %q has apiVersion %q: use %s",
			provider.Command, provider.APIVersion, version)
	}
	spec := &execSpec{
		command:       provider.Command,
		apiVersion:    provider.APIVersion,
		installHint:   provider.InstallHint,
		args:          slices.Clone(provider.Args),
		needsTerminal: provider.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode,
	}
	for _, variable := range provider.Env {
		spec.env = append(spec.env, variable.Name+"="+variable.Value)
	}
	if provider.ProvideClusterInfo {
		// Specs are compared, and a function never equals another.
		spec.cluster = rest.CopyConfig(config)
		spec.cluster.Proxy, spec.cluster.WrapTransport = nil, nil
	}
	return spec, nil
}

// run returns a credential and its expiry. Nothing that the plugin prints gets into an error or a log.
func (s *execSpec) run(ctx context.Context, server endpoint, limit time.Duration) (material, time.Time, error) {
	if s.needsTerminal {
		prompts := s.problem("has interactiveMode Always, and a proxy can't prompt")
		prompts.Cure = "Set interactiveMode to IfAvailable, and log in by hand first."
		return material{}, time.Time{}, prompts
	}
	info, err := s.info(server)
	if err != nil {
		return material{}, time.Time{}, s.problem("can't be told of its cluster: " + err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout boundedBuffer
	cmd := exec.CommandContext(ctx, s.command, s.args...) //nolint:gosec // running it is what the kubeconfig asks for
	cmd.Env = append(append(os.Environ(), s.env...), "KUBERNETES_EXEC_INFO="+string(info))
	cmd.Stdout = &stdout
	cmd.WaitDelay = time.Second // a child that it leaves behind may hold its output open
	killWithChildren(cmd)
	err = cmd.Run()
	switch {
	case stdout.overflowed:
		return material{}, time.Time{}, s.problem("printed more than 1 MiB")
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return s.decode(stdout.data.Bytes())
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		killed := fmt.Sprintf("did not finish within --exec-timeout (%s) and was killed", limit)
		return material{}, time.Time{}, s.problem(killed)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		missing := s.problem("is not installed")
		cure := "Install it where watchproxy runs, or use a token. " + s.installHint
		missing.Cure = strings.Join(strings.Fields(cure), " ")
		return material{}, time.Time{}, missing
	default:
		return material{}, time.Time{}, s.problem("failed: " + err.Error())
	}
}

func (s *execSpec) info(server endpoint) ([]byte, error) {
	request := authv1.ExecCredential{TypeMeta: metav1.TypeMeta{Kind: "ExecCredential", APIVersion: s.apiVersion}}
	if s.cluster != nil {
		cluster, err := rest.ConfigToExecCluster(s.cluster)
		if err != nil {
			return nil, err
		}
		if server.proxy != nil {
			cluster.ProxyURL = server.proxy.String()
		}
		request.Spec.Cluster = &authv1.Cluster{}
		err = authv1.Convert_clientauthentication_Cluster_To_v1_Cluster(cluster, request.Spec.Cluster, nil)
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(request)
}

func (s *execSpec) decode(output []byte) (material, time.Time, error) {
	var answer authv1.ExecCredential
	parsed := json.Unmarshal(output, &answer) == nil || yaml.Unmarshal(output, &answer) == nil
	if !parsed || answer.Status == nil || answer.APIVersion != s.apiVersion {
		return material{}, time.Time{}, s.problem("did not print an ExecCredential of " + s.apiVersion)
	}
	issued := answer.Status
	m := material{token: issued.Token, cert: issued.ClientCertificateData, key: issued.ClientKeyData}
	if m == (material{}) || !httpguts.ValidHeaderFieldValue(m.token) {
		return material{}, time.Time{}, s.problem("printed no usable token or certificate")
	}
	if _, err := tls.X509KeyPair([]byte(m.cert), []byte(m.key)); err != nil && m.cert+m.key != "" {
		return material{}, time.Time{}, s.problem("printed a certificate and a key that are not a pair")
	}
	if issued.ExpirationTimestamp == nil {
		return m, time.Time{}, nil
	}
	return m, issued.ExpirationTimestamp.Time, nil
}

func (s *execSpec) problem(what string) *diagnosis.Problem {
	return &diagnosis.Problem{
		Kind:  diagnosis.ExecPlugin,
		Cause: fmt.Sprintf("the exec plugin %q %s", s.command, what),
		Cure:  "Run it by hand where watchproxy runs, to see its output; it may want a new login.",
	}
}

// boundedBuffer fails a write past maxPluginOutput, which closes the plugin's output.
type boundedBuffer struct {
	data       bytes.Buffer
	overflowed bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.data.Len()+len(p) > maxPluginOutput {
		b.overflowed = true
		return 0, bytes.ErrTooLarge
	}
	return b.data.Write(p)
}
