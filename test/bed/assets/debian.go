package assets

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// debianProgram is a program that runs from Debian's packages without their being installed.
type debianProgram struct {
	// pkg may be several, with spaces between.
	pkg string
	// path is where an installed system has the program.
	path string
	// otherwise tells a user who can't get the package what to do.
	otherwise string
}

// aptConfig has apt keep its lists and downloads in one directory, and run no hook, so that it needs no root and
// changes nothing else. The sources, and the record of what is installed, are still the system's.
const aptConfig = `Dir::State::Lists "%[1]s/lists";
Dir::Cache "%[1]s";
Dir::Cache::Archives "%[1]s/archives";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
`

// launcher runs a program with the libraries, Python packages and fonts that were unpacked beside the script.
const launcher = `#!/bin/sh
root=$(dirname "$(readlink -f "$0")")/..
for dir in "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-* "$root"/usr/lib/*-linux-*/pulseaudio; do
	export LD_LIBRARY_PATH="$dir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
export PYTHONPATH="$root/usr/lib/python3/dist-packages" XDG_DATA_HOME="$root/usr/share"
[ -x "$root%[1]s" ] || root=
exec "$root%[1]s" "$@"
`

// unpack puts the package, and those of its dependencies that the system lacks, under root.
// It writes a script, one folder below root, that runs the program.
func (p *debianProgram) unpack(ctx context.Context, root, script string) error {
	if err := os.MkdirAll(filepath.Dir(script), 0o755); err != nil {
		return err
	}
	state := filepath.Join(root, "apt")
	defer os.RemoveAll(state)
	archives, err := downloadDebian(ctx, p.pkg, state)
	if err != nil {
		return fmt.Errorf("%s, because Debian's %s can't be had: %w", p.otherwise, p.pkg, err)
	}
	for _, archive := range archives {
		if _, err := runIn(ctx, ".", nil, "dpkg-deb", "--extract", archive, root); err != nil {
			return err
		}
	}
	return os.WriteFile(script, fmt.Appendf(nil, launcher, p.path), 0o755)
}

func downloadDebian(ctx context.Context, pkg, state string) (archives []string, err error) {
	for _, dir := range []string{"lists/partial", "archives/partial"} {
		if err := os.MkdirAll(filepath.Join(state, dir), 0o755); err != nil {
			return nil, err
		}
	}
	config := filepath.Join(state, "apt.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, aptConfig, state), 0o644); err != nil {
		return nil, err
	}
	apt := func(args ...string) error {
		_, err := runIn(ctx, ".", nil, "apt-get", append([]string{"-qq", "--config-file", config}, args...)...)
		return err
	}
	// One broken source fails the update, and matters only if the download fails too.
	updateErr := apt("update")
	if err := apt(append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends"}, strings.Fields(pkg)...)...); err != nil {
		return nil, errors.Join(updateErr, err)
	}
	return filepath.Glob(filepath.Join(state, "archives", "*.deb"))
}
