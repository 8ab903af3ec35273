// Fetch prints the path of each tool that it is given the name of, and first fetches those that are missing.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := assets.Path(context.Background(), assets.Tool(name))
		if err != nil {
			fmt.Fprintln(os.Stderr, "fetch:", err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
