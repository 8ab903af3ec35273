package poll

import (
	"net/http"
	"slices"

	"github.com/watchproxy/watchproxy/cache/internal/recent"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Question is what one consumer lists, and then watches.
type Question struct {
	Consumer string
	apipath.Collection
	Format         wire.Format
	Labels, Fields string
}

// baselineKey names a whole list by its version, or the pages so far of one by the token of the next.
type baselineKey struct {
	Question
	resourceVersion, next string
}

// Baselines remembers the lists that consumers were lately given. It is safe for concurrent use.
type Baselines struct {
	lists   *recent.Map[baselineKey, []*wire.Object]
	account *budget.Account
}

// NewBaselines remembers nothing yet.
func NewBaselines(account *budget.Account) *Baselines {
	count := func(items []*wire.Object, loan *budget.Loan) func() {
		loan.Resize(Size(items))
		return loan.Close
	}
	return &Baselines{recent.NewMap[baselineKey](account, count), account}
}

// Size is the memory of a list's items.
func Size(items []*wire.Object) (size int64) {
	for _, o := range items {
		size += o.Size()
	}
	return size
}

// Close forgets all lists.
func (b *Baselines) Close() { b.lists.Close() }

// Sweep forgets the lists that no watch has followed.
func (b *Baselines) Sweep() { b.lists.Sweep() }

// Get returns the whole list that had a version.
func (b *Baselines) Get(q Question, resourceVersion string) ([]*wire.Object, bool) {
	return b.lists.Get(baselineKey{Question: q, resourceVersion: resourceVersion})
}

// Forget drops the list that had a version.
func (b *Baselines) Forget(q Question, resourceVersion string) {
	b.lists.Remove(baselineKey{Question: q, resourceVersion: resourceVersion})
}

// Recorder returns the transport for a consumer's list, which keeps the answer for the watch that follows.
func (b *Baselines) Recorder(q Question, client *kube.CollectionClient) http.RoundTripper {
	return recorder{b, q, client}
}

// keep makes a baseline only of a whole list: a server may page unasked.
func (b *Baselines) keep(q Question, token string, page *wire.List) {
	items := page.Items
	if token != "" {
		earlier, ok := b.lists.Get(baselineKey{Question: q, next: token})
		if !ok {
			return
		}
		items = slices.Concat(earlier, items)
	}
	key := baselineKey{Question: q, next: page.Continue}
	if page.Continue == "" {
		key.resourceVersion = page.ResourceVersion
	}
	b.lists.Put(key, items)
}
