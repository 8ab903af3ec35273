package assets

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const chromiumEnv = "WATCHPROXY_TEST_CHROMIUM"

// provided returns the path of a tool that the user already has, or "".
func provided(ctx context.Context, tool Tool) (string, error) {
	switch tool {
	case Python:
		return installedPython(ctx), nil
	case Chromium:
		return installedChromium()
	default:
		return kubebuilderAsset(tool), nil
	}
}

// kubebuilderAsset looks in KUBEBUILDER_ASSETS, unless a version was asked for, which that may not hold.
func kubebuilderAsset(tool Tool) string {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	path := filepath.Join(dir, string(tool))
	if dir == "" || tool == APIServer && os.Getenv(versionEnv) != "" || !exists(path) {
		return ""
	}
	return path
}

// installedPython tries every python3 on the PATH, because a version manager's often hides the system's.
func installedPython(ctx context.Context) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := filepath.Join(dir, string(Python))
		if filepath.IsAbs(path) && exec.CommandContext(ctx, path, "-c", "import kubernetes.client").Run() == nil {
			return path
		}
	}
	return ""
}

func installedChromium() (string, error) {
	if name := os.Getenv(chromiumEnv); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s: %w", chromiumEnv, err)
		}
		return path, nil
	}
	for _, name := range []string{
		"chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
	} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", nil
}
