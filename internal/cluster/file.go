package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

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
	if f.config != nil && f.isTruncated(data, config) {
		return errors.New("it is empty or half-written")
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

// isTruncated spots a write that is under way, since most beginnings of a YAML file are valid YAML:
// a section is gone that the rest still needs, or the old content stops in mid-line.
func (f *file) isTruncated(data []byte, config *clientcmdapi.Config) bool {
	lostContexts := len(config.Contexts) == 0 && len(f.config.Contexts) > 0
	lostClusters := len(config.Clusters) == 0 && len(f.config.Clusters) > 0
	lostUsers := len(config.AuthInfos) == 0 && len(f.config.AuthInfos) > 0
	// kubectl writes a section that was emptied on purpose as null or [].
	if lostContexts && !bytes.Contains(data, []byte("contexts: ")) || lostClusters && !bytes.Contains(data, []byte("clusters: ")) ||
		lostUsers && !bytes.Contains(data, []byte("users: ")) && needsUser(config) {
		return true
	}
	rest, isPrefix := bytes.CutPrefix(f.good, data)
	return isPrefix && len(bytes.TrimSpace(rest)) > 0 && !bytes.HasSuffix(data, []byte("\n"))
}

func needsUser(config *clientcmdapi.Config) bool {
	for _, context := range config.Contexts {
		if context.AuthInfo != "" {
			return true
		}
	}
	return len(config.Contexts) == 0
}

var (
	// harmless matches the parts of a parser's error that can't quote a value from the file.
	harmless = regexp.MustCompile(`yaml: line \d+: [^\n]*|yaml: (?:control characters|invalid \w+ UTF-8|mapping values|found character|did not find)[^\n]*|` +
		`duplicate name "[^"]*"|illegal base64 data|into Go struct field \S+ of type \S+|no kind "\w+" is registered for version "[\w./]+"`)
	urlPassword = regexp.MustCompile(`[^\s"/]*:[^\s"]*@`)
	urlScheme   = regexp.MustCompile(`^\w+://`)
)

// withoutContent keeps what is safe of a parser's error. Some quote the file, tokens and all.
func withoutContent(err error) error {
	detail := harmless.FindString(err.Error())
	switch {
	case detail == "":
		return errors.New("it is not a kubeconfig in YAML or JSON")
	case detail[0] == 'i' && detail[1] == 'n':
		return errors.New("a value has the wrong type to go " + detail)
	}
	return errors.New("it can't be parsed: " + detail)
}

// withoutPasswords drops the userinfo of URLs, malformed ones too.
func withoutPasswords(text string) string {
	return urlPassword.ReplaceAllStringFunc(text, urlScheme.FindString)
}
