package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sources has a program for each architecture, whose content is that architecture's name.
func sources(t *testing.T, mode os.FileMode, modified time.Time) (args []string) {
	for _, arch := range []string{"amd64", "arm64"} {
		path := filepath.Join(t.TempDir(), "watchproxy")
		check(t, os.WriteFile(path, []byte(arch), mode))
		check(t, os.Chtimes(path, modified, modified))
		args = append(args, "linux/"+arch+"="+filepath.Dir(path))
	}
	return args
}

func TestTheSameProgramsGiveTheSameArchive(t *testing.T) {
	build := func(sources []string) []byte {
		path := filepath.Join(t.TempDir(), "new", "image.tar")
		check(t, run(t.Context(), append([]string{"-name=registry.example/a:1", "-output=" + path}, sources...), io.Discard))
		content, err := os.ReadFile(path)
		check(t, err)
		return content
	}
	first, second := build(sources(t, 0o700, time.Now())), build(sources(t, 0o664, time.Now().AddDate(-1, 0, 0)))
	if !bytes.Equal(first, second) || !bytes.Contains(first, []byte("registry.example/a:1")) {
		t.Error("the archives differ, or lack the image's name")
	}
}

// startRegistry returns the address of a registry on loopback that wants a login.
func startRegistry(t *testing.T) string {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "alice" || password != "test" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAPushNeedsTheSavedLoginAndServesEachArchitectureItsProgram(t *testing.T) {
	address, logins := startRegistry(t), t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, logins)
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	args := append([]string{"-push", "-version=v1.2.3", "-name=" + address + "/watchproxy:1.2.3"}, sources(t, 0o755, time.Now())...)
	if err := run(t.Context(), args, io.Discard); err == nil || !strings.Contains(err.Error(), "401") {
		t.Fatalf("a push with no login gave %v", err)
	}
	login := `{"auths": {"` + address + `": {"username": "alice", "password": "test"}}}`
	check(t, os.WriteFile(filepath.Join(logins, "config.json"), []byte(login), 0o600))
	var printed strings.Builder
	check(t, run(t.Context(), args, &printed))

	tag, _, _ := strings.Cut(printed.String(), "@")
	for arch, pulled := range map[string]string{"amd64": tag, "arm64": strings.TrimSpace(printed.String())} {
		reference, err := name.ParseReference(pulled)
		check(t, err)
		image, err := remote.Image(reference,
			remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		check(t, validate.Image(image))
		described, err := image.ConfigFile()
		check(t, err)
		if c := described.Config; described.Architecture != arch || c.User != "65532:65532" ||
			strings.Join(append(c.Entrypoint, c.Cmd...), " ") != "watchproxy serve" || c.Labels["org.opencontainers.image.version"] != "v1.2.3" {
			t.Errorf("the image for %s is %+v", arch, described)
		}
		files := filesOf(t, image)
		if program := files["usr/local/bin/watchproxy"]; string(program.content) != arch || program.Mode != 0o755 {
			t.Errorf("the program for %s is %q, with mode %o", arch, program.content, program.Mode)
		}
		roots := files["etc/ssl/certs/ca-certificates.crt"].content
		if n := bytes.Count(roots, []byte("BEGIN")); n < 50 || !x509.NewCertPool().AppendCertsFromPEM(roots) {
			t.Errorf("there are %d root certificates, or they can't be read", n)
		}
	}
}

func filesOf(t *testing.T, image v1.Image) map[string]file {
	flat := mutate.Extract(image)
	defer flat.Close()
	files := map[string]file{}
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		content, err := io.ReadAll(archive)
		check(t, err)
		files[header.Name] = file{*header, content}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	output, empty := "-output="+filepath.Join(t.TempDir(), "image.tar"), "linux/amd64="+t.TempDir()
	for want, args := range map[string][]string{
		"REGISTRY/REPOSITORY:TAG": {"-name=watchproxy:1", output, empty},
		"-output or -push":        {"-name=registry.example/a:1", empty},
		"linux/ARCH=DIR":          {"-name=registry.example/a:1", output, "darwin/arm64=."},
		"the entrypoint":          {"-name=registry.example/a:1", output, empty},
	} {
		if err := run(t.Context(), args, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}
