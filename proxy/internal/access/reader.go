package access

import (
	"context"
	"errors"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Asker is a read.Caller that is a consumer. No other has rights that the cluster could be asked about.
type Asker interface {
	read.Caller
	Consumer() *identity.Consumer
}

// QuestionOf returns the right that a read needs. Its Caller must be an Asker.
func (c *Checker) QuestionOf(r *read.Request) Question {
	q := Question{
		Consumer: r.Caller.(Asker).Consumer(), Verb: "list", Collection: r.Collection,
		Name: r.Name, Selector: r.AuthorizedSelector, Resumes: r.Resumes(),
	}
	switch {
	case r.Name != "":
		q.Verb = "get"
	case r.Watch && !c.opts.Rules().Polls(r.GroupResource()): // polling asks the cluster only to list
		q.Verb = "watch"
	}
	return q
}

// Reader returns one that gives a consumer only what the cluster allows it. It never refuses anybody itself:
// a read with no permit is a source.Miss, so that the cluster answers in its own words.
func (c *Checker) Reader(next read.Reader) read.Reader { return reader{c, next} }

type reader struct {
	*Checker
	next read.Reader
}

func (a reader) permit(ctx context.Context, q *Question) (*Permit, error) {
	permit, verdict := a.check(ctx, q)
	if verdict == Denied {
		a.noteRefused(q)
	}
	switch verdict {
	case Allowed:
		return permit, nil
	case Unknown:
		return nil, source.Miss(source.AccessUnknown)
	default:
		return nil, source.Miss(source.NotAllowed)
	}
}

// attempt makes a read, and returns the permit for it. If no decision is at hand it is first tried unchecked, since
// the request that answers it may be the check too. The permit is then nil, and still needed.
func attempt[T any](
	ctx context.Context, a reader, r read.Request, q *Question, do func(context.Context, read.Request) (T, error),
) (result T, permit *Permit, err error) {
	entry := a.acquire(q.Consumer)
	defer a.release(entry)
	isKnown := entry.knows(*q)
	if isList := q.Verb == "list" || r.SendInitialEvents != nil; isList && !isKnown && a.wasRefused(q) {
		return result, nil, notAllowed(retry{a.Checker, q})
	}
	// A legacy watch is authorized without its selectors, so the modern request is no check of it.
	isCheck := r.Name == "" && r.AuthorizedSelector.Same(&r.Selector)
	own := &witness{Caller: r.Caller, checker: a.Checker, question: q}
	if r.MayOwn = isCheck && !a.settings().ShareAtOnce && !a.isInCrowd(entry); r.MayOwn {
		r.Caller = own
	}
	if r.Unchecked = r.MayOwn && r.Continue == "" && !isKnown; r.Unchecked {
		result, err = do(ctx, r)
		if refusal := own.refusal.Load(); err != nil && refusal.suits(&r) {
			return result, nil, notAllowed(refusal)
		} else if refusal != nil {
			a.noteRefused(q)
		}
		if !errors.Is(err, read.ErrUnchecked) {
			return result, nil, err
		}
	}
	if permit, err = a.permit(ctx, q); err == nil {
		r.Unchecked = false
		result, err = do(ctx, r)
	}
	return result, permit, err
}

func (a reader) List(ctx context.Context, r read.Request) (*read.Page, error) {
	q := new(a.QuestionOf(&r))
	q.arrived = time.Now()
	page, permit, err := attempt(ctx, a, r, q, a.next.List)
	// A decision may have lapsed while the page was made, or have done so in an outage.
	if err == nil && (permit == nil || !permit.Covers(page.Arrived)) {
		permit, err = a.permit(ctx, q)
	}
	if err != nil {
		return nil, err
	}
	if !permit.Covers(page.Arrived) {
		return nil, source.Miss(source.AccessUnknown)
	}
	return page, nil
}

func (a reader) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	q := new(a.QuestionOf(&r))
	q.arrived = time.Now()
	watch, permit, err := attempt(ctx, a, r, q, a.next.Watch)
	if err != nil {
		return nil, err
	}
	if permit == nil {
		if permit, err = a.permit(ctx, q); err != nil {
			watch.Close()
			return nil, err
		}
	}
	return a.Gate(watch, r.Caller, permit), nil
}
