package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files with these endings or names are taken for kubeconfigs even when they are broken.
// The names are the keys that Flux, Cluster API and others use in Secrets.
var (
	kubeconfigExtensions = []string{".yaml", ".yml", ".json", ".conf", ".kubeconfig"}
	kubeconfigNames      = []string{"value", "config", "kubeconfig"}
)

// dirEntries names clusters after their files and folders, not their contexts:
// kubeconfigs in Secrets are often all called "default".
//
//	prod.yaml        prod
//	prod/value       prod, or prod/value beside other kubeconfigs
//	several contexts prod/CONTEXT
func dirEntries(p *pass, dir string) ([]Entry, error) {
	files, folders, err := scan(p, dir)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig-dir: %w", err)
	}
	var entries []Entry
	for _, f := range files {
		entries = append(entries, fileEntries(p, stem(f.path), f)...)
	}
	awaitsMore := false
	for _, folder := range folders {
		name := filepath.Base(folder)
		files, _, err := scan(p, folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			entries = append(entries, brokenEntry(name, folder, err))
		}
		if err == nil && len(files) == 0 && isEmptyVolume(folder) {
			entries = append(entries, brokenEntry(name, folder,
				fmt.Errorf("the Secret that is mounted at %s does not exist, or is empty: check its name and namespace", folder)))
		}
		awaitsMore = awaitsMore || len(files) == 0 // as for a Secret that is not there yet
		for _, f := range files {
			if len(files) > 1 {
				name = filepath.Base(folder) + "/" + stem(f.path)
			}
			entries = append(entries, fileEntries(p, name, f)...)
		}
	}
	for i := range entries {
		entries[i].HasNeighbours = awaitsMore
	}
	return entries, nil
}

// isEmptyVolume knows a kubelet's volume by its ..data. For an optional Secret that is missing, that has nothing.
func isEmptyVolume(folder string) bool {
	keys, err := os.ReadDir(filepath.Join(folder, "..data"))
	return err == nil && len(keys) == 0
}

// scan follows symlinks, and skips hidden names such as the kubelet's ..data.
func scan(p *pass, dir string) (files []*file, folders []string, err error) {
	children, err := os.ReadDir(dir)
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		if strings.HasPrefix(child.Name(), ".") || strings.HasSuffix(child.Name(), "~") {
			continue
		}
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // the kubelet removes a key's symlink after its data
		case err == nil && info.IsDir():
			folders = append(folders, path)
		case err != nil || info.Mode().IsRegular():
			f := p.file(path)
			if isKubeconfig(f) {
				files = append(files, f)
			}
		}
	}
	return files, folders, err
}

// isKubeconfig tells a kubeconfig from the token or certificate beside it.
func isKubeconfig(f *file) bool {
	name := filepath.Base(f.path)
	return f.config != nil && len(f.config.Contexts) > 0 || bytes.Contains(f.seen, []byte("contexts:")) ||
		slices.Contains(kubeconfigNames, name) || slices.Contains(kubeconfigExtensions, filepath.Ext(name))
}

func stem(path string) string {
	name := filepath.Base(path)
	if extension := filepath.Ext(name); slices.Contains(kubeconfigExtensions, extension) {
		return strings.TrimSuffix(name, extension)
	}
	return name
}

func fileEntries(p *pass, name string, f *file) []Entry {
	if f.config == nil {
		return []Entry{brokenEntry(name, f.path, f.err)}
	}
	if len(f.config.Contexts) == 0 {
		broken := brokenEntry(name, f.path, fmt.Errorf("kubeconfig %s has no context", f.path))
		return []Entry{p.keep(broken, kubeContext{})}
	}
	p.report(f.err)
	var entries []Entry
	for _, context := range slices.Sorted(maps.Keys(f.config.Contexts)) {
		entryName := name
		if len(f.config.Contexts) > 1 {
			entryName += "/" + context
		}
		entries = append(entries, p.entry(entryName, f.path, contextIn(f.config, context)))
	}
	return entries
}
