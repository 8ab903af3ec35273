package fleet_test

import (
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/proxy"
)

// inventory is a Source of a program's own.
type inventory []fleet.Entry

func (i inventory) Load() ([]fleet.Entry, error) { return i, nil }

func ExampleReconciler() {
	clusters := fleet.NewReconciler(fleet.Options{}, inventory{
		{Name: "dev", Origin: "the inventory", Config: &rest.Config{Host: "https://127.0.0.1:0"}},
	})
	defer clusters.Close()
	p, err := proxy.New(proxy.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()

	// Repeat these two to follow changes. After an error, whatever is usable is still served.
	if err := clusters.Refresh(); err != nil {
		log.Print(err)
	}
	if err := clusters.Apply(p); err != nil {
		log.Print(err)
	}
	fmt.Println(clusters.AtRoot())
	// Output: dev
}
