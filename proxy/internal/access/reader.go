package access

import (
	"context"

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
		Name: r.Name, Selector: r.AuthorizedSelector,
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

func (a reader) permit(ctx context.Context, r *read.Request) (*Permit, error) {
	switch permit, verdict := a.Check(ctx, a.QuestionOf(r)); verdict {
	case Allowed:
		return permit, nil
	case Unknown:
		return nil, source.Miss(source.AccessUnknown)
	default:
		return nil, source.Miss(source.NotAllowed)
	}
}

func (a reader) List(ctx context.Context, r read.Request) (*read.Page, error) {
	permit, err := a.permit(ctx, &r)
	if err != nil {
		return nil, err
	}
	page, err := a.next.List(ctx, r)
	if err != nil {
		return nil, err
	}
	if !permit.Covers(page.Arrived) {
		// The decision lapsed while the page was made, or had done so in an outage.
		if permit, err = a.permit(ctx, &r); err != nil {
			return nil, err
		}
	}
	if !permit.Covers(page.Arrived) {
		return nil, source.Miss(source.AccessUnknown)
	}
	return page, nil
}

func (a reader) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	permit, err := a.permit(ctx, &r)
	if err != nil {
		return nil, err
	}
	watch, err := a.next.Watch(ctx, r)
	if err != nil {
		return nil, err
	}
	return a.Gate(watch, r.Caller, permit), nil
}
