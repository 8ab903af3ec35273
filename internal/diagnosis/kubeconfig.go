package diagnosis

import (
	"regexp"
	"strings"
)

var (
	urlPassword = regexp.MustCompile(`[^\s"/]*:[^\s"]*@`)
	urlScheme   = regexp.MustCompile(`^\w+://`)
)

// WithoutUserinfo takes the user and password out of each URL in a text.
func WithoutUserinfo(text string) string {
	return urlPassword.ReplaceAllStringFunc(text, urlScheme.FindString)
}

// BadKubeconfig marks an error as the fault of a kubeconfig, or of a file that it names.
// The result is one line, and has the userinfo of no URL, not even of a malformed one.
func BadKubeconfig(err error) error {
	line := strings.ReplaceAll(err.Error(), "\n", "; ")
	return &Problem{
		Kind:  Kubeconfig,
		Cause: WithoutUserinfo(line),
		Cure:  "Mend the kubeconfig or the file that it names; watchproxy reads them again with no restart.",
	}
}
