package watcher

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// maxEmpties is how many watches in a row may end at once with nothing before the version is taken to have expired.
const maxEmpties = 5

// Dedicated is the read.Direct of a cluster.
type Dedicated struct{ *Config }

// Open has a watch that goes on from a position connect at its first Next.
func (d Dedicated) Open(ctx context.Context, r *registry.Request, from read.Position, why source.Miss) (read.Part, error) {
	c := d.latest()
	feed := &dedicatedFeed{
		cluster: c.Cluster, request: r, client: r.Client(c.Server, r.Caller), pace: c.Pace, left: c.Left,
		outage: newOutage(c.Cluster, r.Collection), position: kube.At(r.ResourceVersion),
	}
	feed.bridging = why == errBeforeHistory
	feed.proven = feed.bridging
	if from.At != nil {
		feed.position, feed.encoding, feed.typ = from.At, from.Encoding, from.Type
		return opening{feed: feed, encoding: from.Encoding}.chain(), nil
	}
	feed.proven = feed.proven || r.Resumes() && c.Left.hasReached(r, wire.ParseVersion(r.ResourceVersion))
	release, err := r.Caller.AwaitTurn(ctx, status.WorkDedicatedWatch, 0, nil)
	if err != nil {
		return nil, err
	}
	defer release()
	opened, err := feed.open(ctx, why)
	if err != nil {
		return nil, err
	}
	watch := opened.chain()
	watch.reason = source.Reason(why)
	return watch, nil
}

// dedicatedFeed is an upstream watch on the consumer's own credential, with reconnect and resume.
type dedicatedFeed struct {
	cluster *stream.Cluster
	request *registry.Request
	client  *kube.CollectionClient
	outage  outage
	// pace spreads the watches that many consumers would otherwise open at once.
	pace *rate.Limiter
	left Left

	position *kube.Position
	// upstream is nil between two watches.
	upstream *kube.Watch
	encoding wire.Encoding
	// typ is that of the last object, or nil.
	typ *wire.Type
	// listedAt is the version of the list that gave the initial state, if one did.
	listedAt uint64
	// initial is set while upstream's own initial events may still be coming. They are in key
	// order, so no version among them is one to resume from.
	initial bool
	// delivered is set once an event has come.
	delivered bool
	// bridging is set for the first watch of a consumer that needs only a bookmark to reach a stream's history.
	bridging bool
	// proven is set when the position is known not to be ahead of the cluster.
	proven bool
	// listening is when the open watch was first read, or zero.
	listening time.Time
	// empties counts the watches in a row that ended with kube.ErrEmpty.
	empties int
}

// open opens the first upstream watch. If the cluster refuses it, the error is
// the Miss, so that the consumer is forwarded and gets the cluster's own answer.
func (d *dedicatedFeed) open(ctx context.Context, why source.Miss) (opening, error) {
	r := d.request
	var state *kube.Runs
	if r.WantsState() || !r.HasVersion() {
		var err error
		state, err = d.findStart(ctx)
		if ahead, ok := errors.AsType[errAhead](err); ok {
			return opening{feed: endedFeed{ahead.error}, encoding: r.Preference.Encoding}, nil
		}
		if err != nil {
			return opening{}, err
		}
	}

	if state != nil && state.VersionComesLast() {
		// The watch is opened once the list has said where it begins.
		d.encoding = state.Type.Encoding
		return opening{feed: d.stateFeed(state), encoding: d.encoding, warnings: state.Warnings}, nil
	}
	if r.Resumes() {
		backoff.Sleep(ctx, d.pace.Reserve().Delay())
	}
	err := d.connect(ctx)
	if errors.Is(err, kube.ErrOver) { // the next one ends in time, and so gets its headers through
		err = d.connect(ctx)
	}
	if err != nil {
		state.Close()
	}
	switch code := kube.Code(err); {
	case code == http.StatusGone:
		return opening{feed: endedFeed{d.expired(err)}, encoding: r.Preference.Encoding}, nil
	case err != nil && kube.IsTransient(err) && code != http.StatusInternalServerError:
		return opening{}, err
	case err != nil: // a malformed version gets 500
		return opening{}, why
	}
	d.encoding = d.upstream.Encoding
	opened := opening{feed: d, encoding: d.encoding, warnings: d.upstream.Warnings}
	if state == nil {
		return opened, nil
	}
	if state.Type.Encoding != d.encoding {
		d.close()
		state.Close()
		return opening{}, source.Miss(source.UnknownFormat)
	}
	opened.feed, d.listedAt = d.stateFeed(state), wire.ParseVersion(state.ResourceVersion)
	return opened, nil
}

// findStart gets the state, if it is wanted, and the version to watch from. A list gives both for certain,
// from any server. If the consumer may not list, or lists have no version, the watch itself has to.
func (d *dedicatedFeed) findStart(ctx context.Context) (state *kube.Runs, err error) {
	var version string
	if d.request.WantsState() {
		state, err = d.client.OpenRuns(ctx, nil)
	}
	switch {
	case err != nil:
	case state == nil || state.VersionComesLast():
		version, err = d.client.CurrentVersion(ctx)
	default:
		version = state.ResourceVersion
	}
	switch asked, listed := wire.ParseVersion(d.request.ResourceVersion), wire.ParseVersion(version); {
	case state != nil && listed != 0 && listed < asked:
		err = cmp.Or(d.cluster.CheckLag(listed, asked), error(errAhead{aheadOfCluster(asked, listed)}))
	case version != "" && version != "0":
		d.position, d.proven = kube.At(version), true
		return state, nil
	case err == nil || !kube.IsTransient(err):
		d.initial, err = true, nil
	}
	state.Close()
	return nil, err
}

// errAhead is a 410 that is ours, and is told in an event.
type errAhead struct{ error }

// stateFeed returns a feed that sends a list as it arrives, and then goes on with d.
func (d *dedicatedFeed) stateFeed(state *kube.Runs) feed {
	f := newStateFeed(state.List, d.request.Bookmarks, d)
	f.inKeyOrder = true
	f.release = state.Close
	f.more = func() ([]*wire.Object, error) {
		f.objects = nil // though empty, it would keep those that were sent alive while the next wait for memory
		objects, err := state.Next()
		if errors.Is(err, io.EOF) {
			d.typ = state.Type
		}
		if errors.Is(err, io.EOF) && d.upstream == nil {
			d.position = kube.At(state.ResourceVersion)
		}
		return objects, err
	}
	return f
}

func (d *dedicatedFeed) connect(ctx context.Context) (err error) {
	client, brief := *d.client, d.bridging
	d.bridging = false
	if d.initial {
		d.position.Hold()
	}
	if r := d.request; d.initial && r.SendInitialEvents != nil {
		client.Query = maps.Clone(client.Query)
		client.Query.Set("sendInitialEvents", strconv.FormatBool(*r.SendInitialEvents))
		client.Query.Set("resourceVersionMatch", string(r.Match))
	}
	d.cluster.Metrics.UpstreamWatches.WithLabelValues(d.cluster.Name, "dedicated").Inc()
	d.upstream, err = client.Watch(ctx, d.position, brief)
	return err
}

func (d *dedicatedFeed) resumable() bool { return !d.initial && d.position.ResourceVersion() != "" }

func (d *dedicatedFeed) handOff() read.Position {
	if !d.resumable() || !d.proven {
		return read.Position{}
	}
	return read.Position{At: d.position, Type: d.typ, Encoding: d.encoding, ListedAt: d.listedAt}
}

func (d *dedicatedFeed) read(ctx context.Context, batch *wire.Batch) (feed, error) {
	event, err := d.next(ctx)
	if errors.Is(err, kube.ErrRenewed) {
		d.cluster.Metrics.UpstreamWatches.WithLabelValues(d.cluster.Name, "dedicated").Inc()
		d.outage.end()
		return nil, nil
	}
	if err != nil {
		return nil, d.handleFailure(ctx, err)
	}
	d.typ, d.delivered, d.empties = event.Object.Type(), true, 0
	d.outage.noteContact()
	d.initial = d.initial && event.Type == watch.Added
	if event.Type != watch.Bookmark {
		d.cluster.Received.Add(1)
	}
	if event.Type != watch.Bookmark || d.request.Bookmarks {
		batch.Add(event.Type, event.Object, time.Now())
	}
	return nil, nil
}

func (d *dedicatedFeed) next(ctx context.Context) (wire.Event, error) {
	if d.upstream == nil {
		backoff.Sleep(ctx, d.pace.Reserve().Delay())
		if err := d.connect(ctx); err != nil {
			return wire.Event{}, err
		}
		if d.upstream.Encoding != d.encoding {
			return wire.Event{}, expired("the cluster has changed its encoding: list again")
		}
	}
	if err := d.prove(ctx); err != nil {
		return wire.Event{}, err
	}
	if d.listening.IsZero() {
		d.listening = time.Now()
	}
	return d.upstream.Next()
}

// prove checks the position, since after a restore the server accepts
// a watch from a version that it doesn't have, and stays silent.
func (d *dedicatedFeed) prove(ctx context.Context) error {
	if version := wire.ParseVersion(d.position.ResourceVersion()); !d.proven && version != 0 {
		answer, err := d.client.CurrentVersion(ctx)
		if current := wire.ParseVersion(answer); current != 0 && current < version {
			return cmp.Or(d.cluster.CheckLag(current, version), aheadOfCluster(version, current))
		}
		if err != nil && kube.IsTransient(err) {
			return err
		}
	}
	d.proven = true
	return nil
}

// handleFailure returns nil once it is time to reconnect, or the error that ends the consumer's watch.
func (d *dedicatedFeed) handleFailure(ctx context.Context, err error) error {
	// A watch that the cluster fails is no contact, however long it took to do so.
	lasted := time.Since(d.listening) >= kube.Settled || errors.Is(err, kube.ErrOver)
	if !d.listening.IsZero() && lasted && !kube.IsAnswer(err) {
		d.outage.end()
	}
	// One that has given nothing may itself have been taken on trust.
	if ctx.Err() != nil && d.proven && d.delivered && d.upstream != nil {
		d.left.note(d.request, wire.ParseVersion(d.position.ResourceVersion()))
	}
	d.proven, d.listening = d.proven && d.upstream != nil && d.upstream.WasSound(err), time.Time{}
	d.close()
	d.empties++
	if !errors.Is(err, kube.ErrEmpty) {
		d.empties = 0
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case kube.Code(err) == http.StatusGone:
		return d.expired(err)
	case !d.resumable() && (d.delivered || !d.request.WantsState()):
		return errPartialState
	case errors.Is(err, kube.ErrOver):
		return nil
	case d.empties >= maxEmpties:
		return expired("%d watches in a row ended at once with nothing, as behind a gateway "+
			"that drops the 410 for an expired version: list again", d.empties)
	default:
		return d.outage.waitOut(ctx, err)
	}
}

// expired marks a 410 that says something of the version which the watch began at.
func (d *dedicatedFeed) expired(gone error) error {
	if d.delivered {
		return gone
	}
	return read.Expired{Version: wire.ParseVersion(d.position.ResourceVersion()), Err: gone}
}

func (d *dedicatedFeed) finalBookmark() (*wire.Object, error) {
	switch {
	case d.initial && d.delivered:
		return nil, errPartialState
	case d.resumable():
		return bookmarkAt(d.typ, d.position), nil
	default:
		return nil, nil
	}
}

func (d *dedicatedFeed) close() {
	if d.upstream != nil {
		d.upstream.Close()
		d.upstream = nil
	}
}
