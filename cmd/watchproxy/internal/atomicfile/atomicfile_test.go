//go:build unix

package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// A reload logs a fault again whenever its words change.
func TestAFullDiskFailsInTheSameWordsEachTimeAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	var limit syscall.Rlimit
	err := errors.Join(Replace(path, []byte("old"), 0o600), syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	if err != nil {
		t.Fatal(err)
	}
	const room = 1 << 20
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	failure := Replace(path, make([]byte, room+1), 0o600)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}

	if want := "write " + path + ": file too large"; failure == nil || failure.Error() != want {
		t.Errorf("got %v, want %s", failure, want)
	}
	content, _ := os.ReadFile(path)
	if files, _ := os.ReadDir(dir); len(files) != 1 || string(content) != "old" {
		t.Errorf("the folder has %v, and the file %q", files, content)
	}
}
