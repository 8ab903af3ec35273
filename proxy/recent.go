package proxy

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// recentRows are rows of the status that go a while after their last change.
// Their number is bounded, since consumers choose the keys.
type recentRows[Key comparable, Row any] struct {
	age time.Duration

	mu   sync.Mutex
	rows *simplelru.LRU[Key, *recentRow[Row]]
}

type recentRow[Row any] struct {
	row     Row
	changed time.Time
}

func newRecentRows[Key comparable, Row any](size int, age time.Duration) *recentRows[Key, Row] {
	rows, _ := simplelru.NewLRU[Key, *recentRow[Row]](size, nil) // fails only for a size below 1
	return &recentRows[Key, Row]{age: age, rows: rows}
}

// update changes a key's row, which is zero at first and once it has gone.
func (r *recentRows[Key, Row]) update(key Key, change func(*Row)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept, found := r.rows.Get(key)
	if !found || time.Since(kept.changed) > r.age {
		kept = &recentRow[Row]{}
		r.rows.Add(key, kept)
	}
	kept.changed = time.Now()
	change(&kept.row)
}

// report returns the rows, in the order of their last changes. It is never nil.
func (r *recentRows[Key, Row]) report() []Row {
	r.mu.Lock()
	defer r.mu.Unlock()
	rows := []Row{}
	for _, kept := range r.rows.Values() {
		if time.Since(kept.changed) <= r.age {
			rows = append(rows, kept.row)
		}
	}
	return rows
}
