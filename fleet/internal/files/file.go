package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/internal/debounce"
)

// maxFileBytes holds some thousands of contexts with their certificates.
const maxFileBytes = 64 << 20

// file is a kubeconfig, and its last good state.
type file struct {
	path    string
	content debounce.Content
	// seen is the content that was parsed last, and err is what is wrong with the file now.
	seen []byte
	err  error
	// config is nil until the file has been good. It is replaced, and never changed.
	config *clientcmdapi.Config
	// refreshing is held while a cluster refreshes tokens that the file stores.
	refreshing sync.Mutex
}

// refresh reads the file, and parses it only if it has changed and is not still changing.
func (f *file) refresh() {
	// A pipe, as from --kubeconfig <(command), can be read only once.
	if info, err := os.Stat(f.path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 && f.config != nil {
		return
	}
	data, err := readBounded(f.path)
	if err == nil {
		data, err = f.content.Observe(data)
	}
	if err == nil && f.seen != nil && bytes.Equal(data, f.seen) {
		return
	}
	f.seen, f.err = data, nil
	if err == nil {
		err = f.parse(data)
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

func (f *file) parse(data []byte) error {
	// `command > kubeconfig` leaves the file empty for as long as the command runs.
	if len(bytes.TrimSpace(data)) == 0 && f.config != nil && !clientcmdapi.IsConfigEmpty(f.config) {
		return errors.New("it is empty or half-written (to have no contexts, write `contexts: []`)")
	}
	config, err := clientcmd.Load(data)
	if err != nil {
		return withoutContent(err)
	}
	delete(config.Contexts, "") // no path could reach it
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
	f.config = config
	return nil
}

// harmless matches the parts of a parser's error that can't quote a value from the file.
var harmless = regexp.MustCompile(strings.Join([]string{
	`yaml: line \d+: [^\n]*`,
	`yaml: (?:control characters|invalid \w+ UTF-8|mapping values|found character|did not find)[^\n]*`,
	`duplicate name "[^"]*"`,
	`illegal base64 data`,
	`into Go struct field \S+ of type \S+`,
	`no kind "[^"]{1,30}" is registered for version "[^"]{1,30}"`,
}, "|"))

// withoutContent keeps what is safe of a parser's error. Some quote the file, tokens and all.
func withoutContent(err error) error {
	detail := harmless.FindString(err.Error())
	switch {
	case detail == "":
		return errors.New("it is not a kubeconfig in YAML or JSON")
	case strings.HasPrefix(detail, "into"):
		field := strings.TrimPrefix(detail, "into Go struct ")
		return errors.New("a value has the wrong type: it does not fit " + field)
	}
	return errors.New("it can't be parsed: " + detail)
}
