package assets

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const toolsModule = "test/tools"

// Root returns the top of the repository that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for !exists(filepath.Join(dir, toolsModule, "go.mod")) {
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", errors.New("the working directory is not inside the watchproxy repository")
		}
		dir = parent
	}
	return dir, nil
}

// BuildProxy builds cmd/watchproxy and returns its path. Each checkout keeps
// its binary in the cache, so unchanged code isn't linked again.
func BuildProxy(ctx context.Context, race bool) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(nil, root, race))
	dir, unlock, err := lockDir(fmt.Sprintf("build-%x", sum[:6]))
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(dir, "watchproxy")
	args := []string{"build", "-race=false", "-trimpath"}
	if race {
		args = []string{"build", "-race", "-pgo=off"} // a profile would have every library compiled once more
	}
	_, err = runIn(ctx, ".", nil, "go", append(args, "-o", path, "./cmd/watchproxy")...)
	return path, err
}

// lockDir names a directory of the cache, and keeps other callers out of it until unlock.
func lockDir(name string) (dir string, unlock func(), err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(cache, "watchproxy-test", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", nil, err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		lock.Close()
		return "", nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return dir, func() { lock.Close() }, nil
}

// runIn runs a command in a folder of the repository and returns its output.
func runIn(ctx context.Context, folder string, env []string, name string, args ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = filepath.Join(root, folder)
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stderr = &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
