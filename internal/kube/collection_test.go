package kube

import (
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/internal/apipath"
)

func TestTheWorkspaceComesFromTheServerOrTheRequest(t *testing.T) {
	for address, want := range map[string]string{
		"https://kcp.example/clusters/root:team/ ":                 "root:team",
		"https://kcp.example /clusters/root:team":                  "root:team",
		"https://kcp.example/services/apiexport/a/b/clusters/%2A ": "*",
		"https://kcp.example/services/apiexport/a/b /clusters/*":   "*",
		"https://proxy.example/k8s/clusters/arn:aws:eks:prod ":     "",
		"https://cluster.example:6443 ":                            "",
		" ":                                                        "",
	} {
		url, prefix, _ := strings.Cut(address, " ")
		if got := (Server{URL: url}).workspace(apipath.Collection{Prefix: prefix}); got != want {
			t.Errorf("%q is in workspace %q, want %q", address, got, want)
		}
	}
}
