package documents

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/watchproxy/watchproxy/internal/budget"
)

const (
	// The documents of all clusters take up to one part in budgetParts of the budget, and maxBytes at most.
	// As much again may be on its way in.
	budgetParts, maxBytes = 4, 64 << 20
	// receiptBytes is about what a receipt costs.
	receiptBytes = 128
	// maxDocumentBytes is above the OpenAPI v2 of a cluster with a thousand CRDs, gzipped.
	maxDocumentBytes = 16 << 20
	// documentOverhead is about what a document costs beside its body.
	documentOverhead = 1 << 10
	// maxReceipts is for 2,000 consumers that have each read a hundred documents.
	maxReceipts = 200_000
	// maxReceiptsEach keeps one consumer from pushing out the others'.
	maxReceiptsEach = 4096
	// maxVariants is a few hundred for each of a hundred clusters.
	maxVariants = 32 << 10
)

// hash stands for a text of any length.
type hash [sha256.Size]byte

func hashOf(parts ...[]byte) hash {
	sum := sha256.New()
	for _, part := range parts {
		_ = binary.Write(sum, binary.BigEndian, int64(len(part))) // a hash takes every write
		sum.Write(part)
	}
	return hash(sum.Sum(nil))
}

// document is an answer of status 200, as it came. It never changes.
type document struct {
	// digest covers the headers and the body, so that equal documents are held once.
	digest hash
	header http.Header
	body   []byte
}

func (d *document) size() int { return cap(d.body) + documentOverhead }

// receipt says that a consumer was given a document.
type receipt struct {
	digest hash
	at     time.Time
}

// Store holds the documents of all clusters, and who was given which. What it drops for
// room is fetched whole the next time, and is missing in an outage. It is safe for concurrent use.
type Store struct {
	reading  *budget.Pool
	maxBytes int
	budget   *budget.Budget

	mu        sync.Mutex
	documents *simplelru.LRU[hash, *document]
	bytes     int
	// latest has the digest that anybody was last given for a variant.
	latest *simplelru.LRU[hash, hash]
	// consumers have their receipts by variant.
	consumers *simplelru.LRU[hash, map[hash]receipt]
	receipts  int
	charged   int
}

// NewStore returns an empty store, which takes a part of a budget.
func NewStore(b *budget.Budget) *Store {
	most := min(maxBytes, b.MaxBytes()/budgetParts)
	s := &Store{reading: budget.NewPool(most), maxBytes: int(most), budget: b}
	// These fail only for a size below 1.
	s.documents, _ = simplelru.NewLRU(math.MaxInt, func(_ hash, d *document) { s.bytes -= d.size() })
	s.latest, _ = simplelru.NewLRU[hash, hash](maxVariants, nil)
	s.consumers, _ = simplelru.NewLRU(math.MaxInt, func(_ hash, held map[hash]receipt) { s.receipts -= len(held) })
	return s
}

// give records that a consumer gets a document, and returns the store's copy of it.
func (s *Store) give(consumer, variant hash, d *document) *document {
	s.mu.Lock()
	defer s.chargeAndUnlock()
	if same, held := s.documents.Get(d.digest); held {
		d = same
	} else {
		s.documents.Add(d.digest, d)
		s.bytes += d.size()
	}
	for s.bytes > s.maxBytes {
		s.documents.RemoveOldest()
	}
	s.latest.Add(variant, d.digest)

	held, known := s.consumers.Get(consumer)
	if !known {
		held = map[hash]receipt{}
		s.consumers.Add(consumer, held)
	}
	before := len(held)
	if _, renewed := held[variant]; renewed || before < maxReceiptsEach {
		held[variant] = receipt{d.digest, time.Now()}
	}
	s.receipts += len(held) - before
	for s.receipts > min(maxReceipts, s.maxBytes/2/receiptBytes) {
		s.consumers.RemoveOldest()
	}
	return d
}

// newest returns the document that anybody was last given, or nil.
func (s *Store) newest(variant hash) *document {
	s.mu.Lock()
	defer s.mu.Unlock()
	digest, _ := s.latest.Get(variant)
	d, _ := s.documents.Get(digest)
	return d
}

// given returns the document that a consumer was last given and when, or nil.
func (s *Store) given(consumer, variant hash) (*document, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held, _ := s.consumers.Get(consumer)
	d, _ := s.documents.Get(held[variant].digest)
	return d, held[variant].at
}

// withdraw forgets that a consumer was given a document.
func (s *Store) withdraw(consumer, variant hash) {
	s.mu.Lock()
	defer s.chargeAndUnlock()
	held, _ := s.consumers.Peek(consumer)
	before := len(held)
	delete(held, variant)
	s.receipts += len(held) - before
	if len(held) == 0 {
		s.consumers.Remove(consumer)
	}
}

// withdrawAll forgets a consumer.
func (s *Store) withdrawAll(consumer hash) {
	s.mu.Lock()
	defer s.chargeAndUnlock()
	s.consumers.Remove(consumer)
}

func (s *Store) chargeAndUnlock() {
	size := s.bytes + s.receipts*receiptBytes
	s.budget.Charge(int64(size - s.charged))
	s.charged = size
	s.mu.Unlock()
}
