package shim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"

	"github.com/watchproxy/watchproxy/shim/internal/reply"
)

// defaultVersion is the release that most tests run against. Helm charts reject a pre-release suffix.
const defaultVersion = "v1.34.0"

func (x *exchange) fillVersion() (*reply.Document, error) { return x.version(version.Info{}) }

func (x *exchange) overrideVersion(served *reply.Document) (*reply.Document, error) {
	var info version.Info
	_ = json.Unmarshal(served.Body, &info) // what can't be read is replaced altogether
	return x.version(info)
}

// version keeps the facts about the build, and drops the other release numbers, which might contradict ours.
func (x *exchange) version(info version.Info) (*reply.Document, error) {
	v, err := utilversion.ParseSemantic(cmp.Or(x.shim.opts.Settings.Shim.ServerVersion, defaultVersion))
	if err != nil {
		return nil, fmt.Errorf("--server-version: %w", err)
	}
	info.GitVersion = "v" + v.String()
	info.Major, info.Minor = strconv.FormatUint(uint64(v.Major()), 10), strconv.FormatUint(uint64(v.Minor()), 10)
	info.EmulationMajor, info.EmulationMinor, info.MinCompatibilityMajor, info.MinCompatibilityMinor = "", "", "", ""
	return reply.JSON(info)
}
