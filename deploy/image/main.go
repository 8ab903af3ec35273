// Image packs static programs into a container image, with no Docker and no base image. The same programs give
// the same bytes. `make image` runs it.
//
//	image -name registry.example/watchproxy:0.3.0 -output image.tar linux/amd64=DIR linux/arm64=DIR
//
// Each DIR becomes /usr/local/bin. It prints the image's name with its digest.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("image", flag.ContinueOnError)
	reference := flags.String("name", "", "the image's `REGISTRY/REPOSITORY:TAG`")
	output := flags.String("output", "", "write an OCI archive to this `FILE`")
	push := flags.Bool("push", false, "push the image, with the login that Docker or Podman has saved")
	entrypoint := flags.String("entrypoint", "watchproxy", "the `PROGRAM` to run")
	arguments := flags.String("args", "serve", "its default `ARGUMENTS`")
	version := flags.String("version", "", "the `VERSION` for the image's label")
	if err := flags.Parse(args); err != nil {
		return err
	}
	// Without a registry's name, a push would go to Docker Hub.
	tag, err := name.NewTag(*reference, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("-name %q is not REGISTRY/REPOSITORY:TAG: %w", *reference, err)
	}
	if flags.NArg() == 0 || *output == "" && !*push {
		return errors.New("give -output or -push, and at least one OS/ARCH=DIR")
	}
	index, err := newIndex(process{*entrypoint, strings.Fields(*arguments), *version}, flags.Args())
	if err != nil {
		return err
	}
	if *output != "" {
		if err := writeArchive(*output, tag, index); err != nil {
			return fmt.Errorf("write %s: %w", *output, err)
		}
	}
	if *push {
		if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("push %s: %w", tag, err)
		}
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(stdout, "%s@%s\n", tag, digest)
	return err
}
