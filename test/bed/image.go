package bed

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// Unpacked returns the folder that a tool's package was unpacked into.
func Unpacked(t T, tool assets.Tool) string {
	t.Helper()
	program, err := filepath.EvalSymlinks(Tool(t, tool))
	Check(t, err)
	return filepath.Dir(filepath.Dir(program))
}

// BusyboxDir returns a new folder for PackImage, with a static busybox that is each of these commands.
func BusyboxDir(t T, commands ...string) string {
	t.Helper()
	dir, root := t.TempDir(), Unpacked(t, assets.Busybox)
	for _, path := range []string{Tool(t, assets.Busybox), root + "/bin/busybox", root + "/usr/bin/busybox"} {
		if content, _ := os.ReadFile(path); bytes.HasPrefix(content, []byte("\x7fELF")) {
			Check(t, os.WriteFile(dir+"/busybox", content, 0o755))
			for _, command := range commands {
				Check(t, os.Symlink("busybox", filepath.Join(dir, command)))
			}
			return dir
		}
	}
	t.Fatalf("there is no busybox in %s", root)
	return ""
}

// PackImage runs the program of `make image`.
func PackImage(t T, args ...string) {
	t.Helper()
	root, err := assets.Root()
	Check(t, err)
	Output(t, exec.Command("go", append([]string{"-C", root + "/deploy/image", "run", "."}, args...)...))
}
