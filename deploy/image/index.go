package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// user is a number, so that the kubelet can check runAsNonRoot.
	user   = 65532
	home   = "home/nonroot"
	binDir = "usr/local/bin"
)

// process is what a container of the image runs.
type process struct {
	entrypoint string
	args       []string
	version    string
}

// newIndex has an image for each OS/ARCH=DIR.
func newIndex(p process, sources []string) (v1.ImageIndex, error) {
	index := v1.ImageIndex(empty.Index)
	for _, source := range sources {
		target, dir, _ := strings.Cut(source, "=")
		platform, err := v1.ParsePlatform(target)
		if err != nil || platform.OS != "linux" || platform.Architecture == "" || dir == "" {
			return nil, fmt.Errorf("%q is not linux/ARCH=DIR", source)
		}
		image, err := newImage(p, platform, dir)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", target, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

func newImage(p process, platform *v1.Platform, dir string) (v1.Image, error) {
	if _, err := os.Stat(filepath.Join(dir, p.entrypoint)); err != nil {
		return nil, fmt.Errorf("the entrypoint: %w", err)
	}
	programs, err := readDir(dir, binDir+"/", 0o755)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant,
		Created: v1.Time{Time: epoch}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{p.entrypoint}, Cmd: p.args,
			User: fmt.Sprintf("%[1]d:%[1]d", user), WorkingDir: "/" + home,
			Env:    []string{"PATH=/" + binDir + ":/usr/bin:/bin"},
			Labels: map[string]string{"org.opencontainers.image.version": p.version},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, files := range [][]file{baseFiles(), programs} {
		layer, err := newLayer(files)
		if err == nil {
			image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}}})
		}
		if err != nil {
			return nil, err
		}
	}
	return image, nil
}

func newLayer(files []file) (v1.Layer, error) {
	var packed bytes.Buffer
	if err := writeTar(&packed, files); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// baseFiles are all that the proxy and a static exec plugin expect of a system.
func baseFiles() []file {
	var files []file
	for _, dir := range []string{"etc", "etc/ssl", "etc/ssl/certs", "home", "usr", "usr/local", binDir, "var", "var/run"} {
		files = append(files, file{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}})
	}
	text := func(name string, content []byte) file { return file{tar.Header{Name: name, Mode: 0o644}, content} }
	return append(files,
		file{Header: tar.Header{Typeflag: tar.TypeDir, Name: home + "/", Mode: 0o755, Uid: user, Gid: user}},
		file{Header: tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}},
		text("etc/passwd", fmt.Appendf(nil, "root:x:0:0::/:/sbin/nologin\nnonroot:x:%[1]d:%[1]d::/%s:/sbin/nologin\n", user, home)),
		text("etc/group", fmt.Appendf(nil, "root:x:0:\nnonroot:x:%d:\n", user)),
		text("etc/ssl/certs/ca-certificates.crt", rootCertificates()),
	)
}

// rootCertificates are Mozilla's, but for those that it trusts only in part: a PEM file can't say that.
func rootCertificates() (all []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return all
}
