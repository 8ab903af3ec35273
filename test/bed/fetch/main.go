// Fetch prints the path of each tool that it is given the name of, and first fetches those that are missing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

func main() {
	names := os.Args[1:]
	paths, errs := make([]string, len(names)), make([]error, len(names))
	// Side by side, the downloads take no longer than etcd's build.
	var fetching sync.WaitGroup
	for i, name := range names {
		fetching.Go(func() { paths[i], errs[i] = assets.Path(context.Background(), assets.Tool(name)) })
	}
	fetching.Wait()
	if err := errors.Join(errs...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(strings.Join(paths, "\n"))
}
