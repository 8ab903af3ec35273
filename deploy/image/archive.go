package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// epoch is every time in the image, so that no build differs from another by when it ran.
var epoch = time.Unix(0, 0).UTC()

type file struct {
	tar.Header
	content []byte
}

// readDir returns the files and symbolic links below dir, in order, with nothing of their owners, times or modes.
func readDir(dir, prefix string, mode int64) (files []file, err error) {
	root := os.DirFS(dir)
	err = fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f := file{Header: tar.Header{Name: prefix + path, Mode: mode}}
		if entry.Type() == fs.ModeSymlink {
			f.Typeflag = tar.TypeSymlink
			f.Linkname, err = fs.ReadLink(root, path)
		} else {
			f.content, err = fs.ReadFile(root, path)
		}
		files = append(files, f)
		return err
	})
	return files, err
}

func writeTar(w io.Writer, files []file) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		f.ModTime, f.Size = epoch, int64(len(f.content))
		if err := archive.WriteHeader(&f.Header); err != nil {
			return err
		}
		if _, err := archive.Write(f.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// writeArchive writes an OCI layout as one tar file.
func writeArchive(path string, tag name.Tag, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	written, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": tag.String(), "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := written.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	files, err := readDir(dir, "", 0o644)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(writeTar(out, files), out.Close())
}
