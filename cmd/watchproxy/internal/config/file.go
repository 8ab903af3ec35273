package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/watchproxy/watchproxy/internal/debounce"
	"github.com/watchproxy/watchproxy/settings"
)

const (
	clustersKey = "clusters"
	nullTag     = "!!null"
)

var errTagged = errors.New(`YAML reads a leading "!" as a tag; put the value in quotes`)

// file is a config file whose keys and values have all been checked.
type file struct {
	top      layer
	clusters map[string]layer
	views    map[string]settings.View
}

// readFile parses the file's settled content, which during a rewrite is what it held before.
func readFile(path string, readings *debounce.Content) (file, error) {
	content, err := os.ReadFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return file{}, pathErr.Err // the caller names the file
	}
	content, err = readings.Observe(content)
	if err != nil {
		return file{}, err
	}
	if len(bytes.TrimSpace(content)) == 0 {
		// `command > file` leaves it empty for as long as the command runs, which must not reset the settings.
		return file{}, errors.New("it is empty; write {} in it for the defaults")
	}
	keys, err := soleDocument(content)
	if err != nil {
		return file{}, err
	}
	entries, views := keys[clustersKey], keys[viewsKey]
	delete(keys, clustersKey)
	delete(keys, viewsKey)
	f := file{clusters: map[string]layer{}}
	if f.views, err = readViews(&views); err != nil {
		return file{}, err
	}
	if f.top, err = readLayer(keys, defaults().flags(), filepath.Dir(path)); err != nil {
		return file{}, err
	}
	clusters, err := mapping(&entries)
	if err != nil {
		return file{}, fmt.Errorf("%s: %w", clustersKey, err)
	}
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		if keys, err = mapping(new(clusters[name])); err == nil {
			f.clusters[name], err = readLayer(keys, entryFlags(), "")
		}
		if err != nil {
			return file{}, fmt.Errorf("cluster %q: %w", name, err)
		}
	}
	return f, nil
}

// soleDocument returns the file's keys. It refuses a second document, which would go unread.
func soleDocument(content []byte) (map[string]yaml.Node, error) {
	root := &yaml.Node{}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return mapping(root)
		case err != nil:
			return nil, withLikelyCause(err, content)
		case document.Content[0].Tag == nullTag:
		case !root.IsZero():
			return nil, fmt.Errorf("line %d: a second YAML document; put all keys in one", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// withLikelyCause names what pasting leaves in a file, which the parser's own message does not.
func withLikelyCause(err error, content []byte) error {
	for i, line := range strings.Split(string(content), "\n") {
		switch indented := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(indented, "\t"):
			return fmt.Errorf("%w; line %d is indented with a tab, and YAML wants spaces", err, i+1)
		case strings.HasPrefix(indented, "```"):
			return fmt.Errorf("%w; line %d is a Markdown fence", err, i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Errorf("%w; line %d has a no-break space", err, i+1)
		}
	}
	return err
}

// mapping returns the keys of a node, with aliases and merges followed. Null has no keys.
func mapping(node *yaml.Node) (map[string]yaml.Node, error) {
	if node = target(node); node.IsZero() || node.Tag == nullTag {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: want KEY: VALUE pairs", node.Line)
	}
	var keys map[string]yaml.Node
	err := node.Decode(&keys)
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		return nil, errors.New(typeErr.Errors[0]) // the whole error has several lines
	}
	return keys, err
}

func target(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// readLayer tries each key on its flag, so that a value is checked even if the command line overrides it.
func readLayer(keys map[string]yaml.Node, set *pflag.FlagSet, dir string) (layer, error) {
	result := layer{}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		node, flag := target(new(keys[name])), set.Lookup(name)
		if flag == nil || name == "config" {
			return nil, fmt.Errorf("line %d: %s", keys[name].Line, whyUnknown(name))
		}
		if isList(flag) && node.Tag == nullTag { // its items are commented out
			continue
		}
		texts, err := readValues(node, flag, dir)
		if err != nil {
			return nil, fmt.Errorf("line %d: %s: %w", keys[name].Line, name, err)
		}
		result[name] = texts
	}
	return result, nil
}

func readValues(node *yaml.Node, flag *pflag.Flag, dir string) ([]string, error) {
	items := []*yaml.Node{node}
	if isList(flag) && node.Kind == yaml.SequenceNode {
		if items = node.Content; len(items) == 0 {
			return []string{""}, nil
		}
	}
	var texts []string
	for _, item := range items {
		if item = target(item); item.Kind != yaml.ScalarNode || item.Tag == nullTag {
			return nil, errors.New("want a single value here")
		}
		if isTagged(item) {
			return nil, errTagged
		}
		text := item.Value
		switch flag.Value.Type() {
		case kindBool:
			if value := false; item.Decode(&value) == nil { // yes, no, on and off too
				text = strconv.FormatBool(value)
			}
		case kindFile, kindDir:
			if text == "~" || strings.HasPrefix(text, "~/") {
				return nil, fmt.Errorf("invalid value %q: only a shell expands ~; write the path out", text)
			}
			if text != "" && text != "-" && !filepath.IsAbs(text) {
				text = filepath.Join(dir, text)
			}
		}
		if err := flag.Value.Set(text); err != nil {
			return nil, fmt.Errorf("invalid value %q: %w", text, err)
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// isTagged finds a value such as !secrets, which YAML reads as a tag on an empty text.
func isTagged(node *yaml.Node) bool {
	return strings.HasPrefix(node.Tag, "!") && !strings.HasPrefix(node.Tag, "!!")
}

func isList(flag *pflag.Flag) bool {
	_, is := flag.Value.(*list)
	return is
}

func whyUnknown(name string) string {
	known := names(defaults().flags())
	switch {
	case name == "config":
		return `key "config" can only be given on the command line`
	case slices.Contains(known, name), name == viewsKey:
		return fmt.Sprintf("key %q holds for all clusters; move it to the top level", name)
	}
	bare := func(s string) string {
		return strings.TrimSuffix(strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(s)), "s")
	}
	for _, key := range append(known, clustersKey, viewsKey) {
		if key != name && isSlip(bare(key), bare(name)) {
			return fmt.Sprintf("unknown key %q; did you mean %q?", name, key)
		}
	}
	return fmt.Sprintf("unknown key %q; the keys are the flags in `watchproxy serve --help`", name)
}
