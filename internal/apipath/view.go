package apipath

import "strings"

const (
	// ViewsRoot is where a cluster's views are served, after the cluster's own root.
	ViewsRoot = "/views/"
	// MineView is the name of the view that every cluster has.
	MineView = "mine"
)

// SplitView separates /views/NAME from the rest of an escaped path within a cluster.
// It reports false, and returns the path as it is, if that is under no view.
func SplitView(path string) (name, rest string, found bool) {
	after, found := strings.CutPrefix(path, ViewsRoot)
	if !found {
		return "", path, false
	}
	name, rest, _ = strings.Cut(after, "/")
	return name, "/" + rest, true
}
