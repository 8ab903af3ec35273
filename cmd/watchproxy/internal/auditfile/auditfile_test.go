package auditfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

func TestARotationLosesNothingAndAFailedWriteIsReported(t *testing.T) {
	path, lost := filepath.Join(t.TempDir(), "audit.log"), prometheus.NewCounter(prometheus.CounterOpts{Name: "lost"})
	f, err := Open(path, lost)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = f.Write([]byte("1"))
	if err := os.Rename(path, path+".old"); err != nil {
		t.Fatal(err)
	}
	_, _ = f.Write([]byte("2"))
	for _, want := range []bool{true, false} {
		if reopened, err := f.Refresh(); reopened != want || err != nil {
			t.Errorf("got %v, %v, want %v", reopened, err, want)
		}
	}
	_, _ = f.Write([]byte("3"))
	old, _ := os.ReadFile(path + ".old")
	if current, _ := os.ReadFile(path); string(old) != "12" || string(current) != "3" {
		t.Errorf("the files have %q and %q", old, current)
	}

	f.Close()
	f.file, _ = os.Open(path) // which can't be written to
	defer f.Close()
	_, _ = f.Write([]byte("4"))
	if _, err := f.Refresh(); err == nil || !strings.Contains(err.Error(), "lost") || testutil.ToFloat64(lost) != 1 {
		t.Errorf("got %v, with %v counted", err, testutil.ToFloat64(lost))
	}
}
