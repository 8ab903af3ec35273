// Package auditfile appends to the audit log, and follows a rotation by another program.
package auditfile

import (
	"fmt"
	"os"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// File is safe for concurrent use.
type File struct {
	path string
	lost prometheus.Counter

	mu   sync.Mutex
	file *os.File
	// failure is that of the last write, and torn is set if the file ends in the midst of a line.
	failure error
	torn    bool
}

// Open takes "-" for the standard output. It counts each event that could not be written as lost.
func Open(path string, lost prometheus.Counter) (*File, error) {
	f := &File{path: path, lost: lost, file: os.Stdout}
	if path == "-" {
		return f, nil
	}
	var err error
	f.file, err = open(path)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("audit-log-path: %w", err)
	}
	return file, nil
}

// Write appends one event.
func (f *File) Write(event []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.torn {
		_, _ = f.file.WriteString("\n") // if this fails, so does the event
	}
	var n int
	n, f.failure = f.file.Write(event)
	f.torn = f.failure != nil && (f.torn || n > 0)
	if f.failure != nil {
		f.lost.Inc()
	}
	return n, f.failure
}

// Refresh opens the path anew if its file has been moved or removed. It also reports that events are being lost.
func (f *File) Refresh() (reopened bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != os.Stdout && f.hasMovedLocked() {
		file, err := open(f.path)
		if err != nil {
			return false, fmt.Errorf("%w; events go on to the file that was moved", err)
		}
		_ = f.file.Close() // its writes have reported their errors
		f.file, f.failure, f.torn = file, nil, false
		return true, nil
	}
	if f.failure != nil {
		return false, fmt.Errorf("events are being lost: %w", f.failure)
	}
	return false, nil
}

func (f *File) hasMovedLocked() bool {
	ours, _ := f.file.Stat()
	there, err := os.Stat(f.path)
	return err != nil || !os.SameFile(ours, there)
}

// Close leaves the standard output open.
func (f *File) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != os.Stdout {
		_ = f.file.Close() // its writes have reported their errors
	}
}
