package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

const writeInterval = 250 * time.Millisecond

var rooms = []string{"attic", "bedroom", "cellar", "garage", "hall", "kitchen", "porch", "study"}

// sensors are the sample objects.
type sensors struct {
	client *bed.Client
	crd    bed.CRD
	path   string
	writes atomic.Int64
	// writing is held for each write, and by whoever needs the objects to hold still.
	writing sync.Mutex
}

func newSensors(client *bed.Client) *sensors {
	crd := client.CreateCRD(bed.CRD{
		Group: "demo.example.com", Kind: "Sensor", ClusterScoped: true,
		Columns: []bed.Map{
			{"name": "Temperature", "type": "string", "jsonPath": ".spec.value"},
			{"name": "Version", "type": "string", "jsonPath": ".metadata.resourceVersion"},
		},
	})
	s := &sensors{client: client, crd: crd, path: crd.Path("")}
	for _, room := range rooms {
		client.Create(s.path, s.reading(room))
	}
	return s
}

func (s *sensors) reading(room string) bed.Map {
	return s.crd.Object(room, fmt.Sprintf("%.2f C", 15+10*rand.Float64()))
}

func (s *sensors) change(ctx context.Context) {
	for bed.Sleep(ctx, writeInterval) {
		_ = s.write() // Writes fail while the API server is down.
	}
}

func (s *sensors) write() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	room := rooms[rand.IntN(len(rooms))]
	response, err := s.client.Try(http.MethodPatch, s.path+"/"+room, s.reading(room))
	if err != nil {
		return err
	}
	if response.Err() == nil {
		s.writes.Add(1)
	}
	return response.Err()
}
