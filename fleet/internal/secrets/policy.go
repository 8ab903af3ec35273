package secrets

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Policy says what a Secret may have the proxy run. The zero Policy allows nothing.
type Policy struct {
	// Commands are each a command, and then any arguments that a plugin's own must begin with. A "*" stands for
	// any one argument that names no file.
	Commands []string
	// Env names the environment variables that a plugin may be given. NAME=VALUE allows just that value, which may
	// then name a file.
	Env []string
}

// check returns why a user from a Secret must not be used. It comes before anything that might open a file.
func (p Policy) check(user *clientcmdapi.AuthInfo) error {
	switch {
	case user.TokenFile != "":
		return namesFile("tokenFile")
	case user.ClientCertificate != "":
		return namesFile("client-certificate")
	case user.ClientKey != "":
		return namesFile("client-key")
	case user.AuthProvider != nil:
		return errors.New("it has an auth-provider, which a Secret may not")
	case user.Exec != nil:
		return p.checkPlugin(user.Exec)
	}
	return nil
}

func namesFile(field string) error {
	return fmt.Errorf("%s names a file, which a Secret may not", field)
}

// filePath matches an argument that plainly names a file. A bare slash does not count, since ARNs have them.
var filePath = regexp.MustCompile(`(?i)(^|=|^-[a-z])(@?(/|\\|~|\.[/\\]|[a-z]:\\)|fileb?:)|\.\.[/\\]`)

func (p Policy) checkPlugin(plugin *clientcmdapi.ExecConfig) error {
	pinned, allowed := p.pinnedArguments(plugin)
	if !allowed {
		return fmt.Errorf("--cluster-secret-exec does not allow the exec plugin %q with its arguments", plugin.Command)
	}
	if slices.ContainsFunc(plugin.Args[pinned:], filePath.MatchString) {
		return fmt.Errorf("%w, unless --cluster-secret-exec has it", namesFile("an argument of its exec plugin"))
	}
	for _, variable := range plugin.Env {
		name, _, isOdd := strings.Cut(variable.Name, "=")
		switch {
		case !isOdd && slices.Contains(p.Env, name+"="+variable.Value):
		case isOdd || !slices.Contains(p.Env, name):
			return fmt.Errorf("--cluster-secret-exec-env does not allow its exec plugin's variable %q with its value", name)
		case filePath.MatchString(variable.Value):
			return fmt.Errorf("%w, unless --cluster-secret-exec-env has %s=PATH", namesFile("its exec plugin's variable "+name), name)
		}
	}
	return nil
}

// pinnedArguments returns how many of a plugin's arguments the policy itself spells out.
func (p Policy) pinnedArguments(plugin *clientcmdapi.ExecConfig) (n int, allowed bool) {
	line := append([]string{plugin.Command}, plugin.Args...)
	for _, command := range p.Commands {
		words := strings.Fields(command)
		if len(words) > 0 && len(words) <= len(line) && words[0] == line[0] && slices.EqualFunc(words, line[:len(words)], fits) {
			n, allowed = max(n, len(words)-1), true
		}
	}
	return n, allowed
}

func fits(word, argument string) bool {
	return word == argument || word == "*" && !filePath.MatchString(argument)
}
