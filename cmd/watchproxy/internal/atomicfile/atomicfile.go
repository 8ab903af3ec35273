// Package atomicfile writes files so that no reader ever sees a part of one.
package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Replace gives a file this content and mode, unless it has the content already.
func Replace(path string, content []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return publish(path, content, mode, os.Rename)
}

// Create writes a file unless it exists. Of several processes that try at once, one wins and none fails.
func Create(path string, content []byte, mode fs.FileMode) error {
	// Unlike a rename, a link refuses to replace its target.
	if err := publish(path, content, mode, os.Link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func publish(path string, content []byte, mode fs.FileMode, move func(from, to string) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err == nil {
		defer func() { _ = os.Remove(draft.Name()) }()
		_, err = draft.Write(content)
		if err = errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err == nil {
			err = move(draft.Name(), path)
		}
	}
	if err == nil {
		return nil
	}
	// The draft's random name would only confuse, and make each failure look new.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	return fmt.Errorf("write %s: %w", path, err)
}
