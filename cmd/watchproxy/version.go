package main

import (
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// sourceVersion is the release that this source is, or leads to. The chart and CHANGELOG.md have the same.
const sourceVersion = "v0.3.0"

// version is stamped in with -ldflags "-X main.version=...".
var version string

// pseudoVersion is how Go names a commit that has no tag, in a checkout and in `go install` alike.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})(\+dirty)?$`)

func release() string {
	if version != "" {
		return version
	}
	recorded := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return releaseOf(recorded)
}

// releaseOf takes the version that Go recorded. Only the build of a tag has no "+" and commit after its number.
func releaseOf(recorded string) string {
	switch commit := pseudoVersion.FindStringSubmatch(recorded); {
	case recorded == "" || recorded == "(devel)":
		return sourceVersion + "+unknown"
	case commit == nil:
		return recorded
	case commit[2] != "":
		return sourceVersion + "+" + commit[1] + ".dirty"
	default:
		return sourceVersion + "+" + commit[1]
	}
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "watchproxy %s (%s, %s/%s)\n", release(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
