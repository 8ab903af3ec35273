package stream

import (
	"context"
	"net/http"
	"sync"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
)

// maxFieldLabels is far above the labels of any resource. Consumers can make up more.
const maxFieldLabels = 64

// fieldLabels knows which labels the server accepts in field selectors. That differs between its
// releases and changes with a CRD, so what it has seen holds only until the stream's next list.
type fieldLabels struct {
	*Config
	tasks  *task.Group
	trying round.Group[labelAt, bool]

	mu       sync.Mutex
	accepted map[labelAt]bool
	lists    uint64
}

// labelAt is a label after so many lists.
type labelAt struct {
	label string
	lists uint64
}

// check returns a source.Miss unless the server accepts each of the selector's labels. Every server accepts the name.
func (f *fieldLabels) check(ctx context.Context, v View, selector *query.Selector) error {
	for label := range selector.FieldLabels() {
		if label == query.NameField {
			continue
		}
		key := labelAt{label, v.counts.lists}
		accepted, known := f.lookUp(key)
		if !known {
			var err error
			accepted, err = f.trying.Do(ctx, key, func() (bool, error) { return f.try(key) })
			if err != nil {
				return source.Miss(source.StreamDown)
			}
		}
		if !accepted {
			return source.Miss(source.FieldSelector)
		}
	}
	return nil
}

// lookUp counts a label for which there is no room as refused.
func (f *fieldLabels) lookUp(key labelAt) (accepted, known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if key.lists > f.lists {
		f.accepted, f.lists = map[labelAt]bool{}, key.lists
	}
	accepted, known = f.accepted[key]
	return accepted, known || len(f.accepted) >= maxFieldLabels
}

func (f *fieldLabels) try(key labelAt) (bool, error) {
	if accepted, known := f.lookUp(key); known {
		return accepted, nil
	}
	err := f.Client.TryFieldLabel(f.tasks.Context(), key.label, f.Resource.Namespaced)
	if err != nil && kube.Code(err) != http.StatusBadRequest {
		return false, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.accepted[key] = err == nil
	return err == nil, nil
}
