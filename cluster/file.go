package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// maxFileBytes holds some thousands of contexts with their certificates.
const maxFileBytes = 64 << 20

// file is a kubeconfig, and its last good state.
type file struct {
	path string
	// config is nil until the file has been good; good is what it was parsed from.
	config *clientcmdapi.Config
	good   []byte
	// err is what is wrong with the file now; seen is what was read last.
	err  error
	seen []byte
}

// refresh reads the file, and parses it only if it has changed.
func (f *file) refresh() {
	// A pipe, as from --kubeconfig <(command), can be read only once.
	if info, err := os.Stat(f.path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 && f.config != nil {
		return
	}
	data, err := readBounded(f.path)
	if err == nil && f.seen != nil && bytes.Equal(data, f.seen) {
		return
	}
	f.seen, f.err = data, nil
	if err == nil {
		err = f.adopt(data)
	}
	if err != nil {
		f.err = fmt.Errorf("kubeconfig %s: %w", f.path, err)
	}
}

func readBounded(path string) ([]byte, error) {
	var data []byte
	opened, err := os.Open(path) //nolint:gosec // the user names it
	if err == nil {
		defer func() { _ = opened.Close() }()
		data, err = io.ReadAll(io.LimitReader(opened, maxFileBytes+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	}
	if len(data) > maxFileBytes {
		return nil, errors.New("it is larger than 64 MiB")
	}
	return data, err
}

func (f *file) adopt(data []byte) error {
	config, err := clientcmd.Load(data)
	if err != nil {
		return withoutContent(err)
	}
	delete(config.Contexts, "") // no path could reach it
	if f.config != nil {
		if err := f.checkWhole(data, config); err != nil {
			return err
		}
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = f.path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = f.path
	}
	for _, context := range config.Contexts {
		context.LocationOfOrigin = f.path
	}
	if err := clientcmd.ResolveLocalPaths(config); err != nil {
		return err
	}
	f.config, f.good = config, data
	return nil
}

// checkWhole spots a write that is under way, since most beginnings of a YAML file are valid YAML:
// a section or a user's content is gone, or the old content stops in mid-line.
func (f *file) checkWhole(data []byte, config *clientcmdapi.Config) error {
	for _, section := range []struct {
		name        string
		before, now int
	}{
		{"clusters", len(f.config.Clusters), len(config.Clusters)},
		{"contexts", len(f.config.Contexts), len(config.Contexts)},
		{"users", len(f.config.AuthInfos), len(config.AuthInfos)},
	} {
		// kubectl writes a section that was emptied on purpose as null or [].
		if section.before > 0 && section.now == 0 && !regexp.MustCompile(section.name+`"?:\s*(null|\[)`).Match(data) {
			return fmt.Errorf("it is empty or half-written (to have no %s, write `%[1]s: []`)", section.name)
		}
	}
	rest, isPrefix := bytes.CutPrefix(f.good, data)
	if isPrefix && len(bytes.TrimSpace(rest)) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		return errors.New("it is half-written")
	}
	for _, context := range config.Contexts {
		before, now := f.config.AuthInfos[context.AuthInfo], config.AuthInfos[context.AuthInfo]
		if before != nil && !isEmpty(before) && (now == nil && isPrefix || now != nil && isEmpty(now) && !bracedUser.Match(data)) {
			return fmt.Errorf("it is half-written (for user %q to have no credential, write `user: {}`)", context.AuthInfo)
		}
	}
	return nil
}

func isEmpty(user *clientcmdapi.AuthInfo) bool {
	return user.Token+user.TokenFile+user.ClientCertificate+user.Username == "" && len(user.ClientCertificateData) == 0 && user.Exec == nil
}

var (
	bracedUser = regexp.MustCompile(`user"?:\s*\{`)
	// harmless matches the parts of a parser's error that can't quote a value from the file.
	harmless = regexp.MustCompile(`yaml: line \d+: [^\n]*|yaml: (?:control characters|invalid \w+ UTF-8|mapping values|found character|did not find)[^\n]*|` +
		`duplicate name "[^"]*"|illegal base64 data|into Go struct field \S+ of type \S+|no kind "[^"]{1,30}" is registered for version "[^"]{1,30}"`)
	urlPassword = regexp.MustCompile(`[^\s"/]*:[^\s"]*@`)
	urlScheme   = regexp.MustCompile(`^\w+://`)
)

// withoutContent keeps what is safe of a parser's error. Some quote the file, tokens and all.
func withoutContent(err error) error {
	detail := harmless.FindString(err.Error())
	switch {
	case detail == "":
		return errors.New("it is not a kubeconfig in YAML or JSON")
	case strings.HasPrefix(detail, "into"):
		return errors.New("a value has the wrong type: it does not fit " + strings.TrimPrefix(detail, "into Go struct "))
	}
	return errors.New("it can't be parsed: " + detail)
}

// withoutPasswords drops the userinfo of URLs, malformed ones too.
func withoutPasswords(text string) string {
	return urlPassword.ReplaceAllStringFunc(text, urlScheme.FindString)
}
