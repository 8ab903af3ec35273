package rbac

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

const (
	pageSize = 500
	// maxBytes bounds one page or one event, far above what real roles come to.
	maxBytes = 64 << 20
	// watchSeconds is the shortest that a watch is asked to last. It varies, so that the four drift apart.
	watchSeconds = 600
	// settled is how long a watch must last to count as a success. One that is refused in its body ends sooner.
	settled = time.Second
	// refusalPause is how often a proxy that may not read RBAC tries again.
	refusalPause = 2 * time.Minute
	// maxEmpties is how many watches in a row may end at once with nothing before the version is taken to have expired.
	// Some gateways make that of a 410.
	maxEmpties = 3
)

// Follow keeps the policy current until ctx ends, with one list and one watch for each kind.
// A kind that the transport's credential may not read stays unknown, and is tried again now and then.
func (p *Policy) Follow(ctx context.Context, transport http.RoundTripper, tuning settings.Streams) {
	client := kubeclient.Client{Transport: transport, SilenceTimeout: tuning.SilenceTimeout, MaxBytes: maxBytes}
	var followers sync.WaitGroup
	for _, k := range kinds {
		f := &follower{policy: p, client: client, kind: k}
		followers.Go(func() { f.run(ctx, tuning) })
	}
	followers.Wait()
}

// follower lists and watches one kind.
type follower struct {
	policy *Policy
	client kubeclient.Client
	kind   kind
	// version is where the next watch begins. It is "" while a list is needed.
	version     string
	everWatched bool
	// empties counts the watches in a row that were accepted, and ended at once where they began.
	empties int
}

func (f *follower) run(ctx context.Context, tuning settings.Streams) {
	retry, unserved := backoff.Backoff{Max: tuning.MaxBackoff}, backoff.Backoff{Max: refusalPause}
	refusals := grace.Timer{Period: tuning.NotFoundTimeout}
	for ctx.Err() == nil {
		lasted, err := f.follow(ctx)
		refusals.Observe(err)
		if lasted >= settled {
			retry.Reset()
			unserved.Reset()
		}
		pause := retry.Next(err)
		switch {
		case kubeclient.Code(err) == http.StatusGone, f.empties >= maxEmpties:
			f.version, f.empties = "", 0
			pause = unserved.Next(err) // which grows if no list gives a version that can be watched
		case kubeclient.IsRefusal(err) && (!f.everWatched || refusals.Expired()):
			f.version, pause = "", refusalPause
			f.policy.forget(f.kind)
		case kubeclient.IsAnswer(err) && !f.everWatched:
			pause = unserved.Next(err) // kcp's root, outside any workspace, answers 500 for ever
		}
		f.policy.noteTried(f.kind)
		backoff.Sleep(ctx, pause)
	}
}

// follow makes one watch, after a list if one is needed, and returns how long the watch was open.
func (f *follower) follow(ctx context.Context) (time.Duration, error) {
	if f.version != "" {
		// After a restore of etcd, a watch from our version would be accepted, and stay silent.
		current, err := f.page(ctx, url.Values{"limit": {"1"}})
		if err != nil {
			return 0, err
		}
		if wire.ParseVersion(current.Metadata.ResourceVersion) < wire.ParseVersion(f.version) {
			f.version = ""
		}
	}
	if f.version == "" {
		if err := f.list(ctx); err != nil {
			return 0, err
		}
	}
	return f.watch(ctx)
}

func (f *follower) request(ctx context.Context, query url.Values) *http.Request {
	path := "/apis/" + rbacv1.SchemeGroupVersion.String() + "/" + strings.ToLower(string(f.kind)) + "s"
	return kubeclient.NewGet(ctx, path, query, "application/json")
}

type page struct {
	Metadata metav1.ListMeta
	Items    []manifest
}

func (f *follower) page(ctx context.Context, query url.Values) (page, error) {
	p, err := kubeclient.JSON[page](f.client, f.request(ctx, query))
	if err == nil && p.Metadata.ResourceVersion == "" {
		err = fmt.Errorf("%w: a list of %ss has no version", wire.ErrMalformed, f.kind)
	}
	return p, err
}

func (f *follower) list(ctx context.Context) error {
	objects, query := map[ref]object{}, url.Values{"limit": {strconv.Itoa(pageSize)}}
	for {
		p, err := f.page(ctx, query)
		if err != nil {
			return err
		}
		for _, item := range p.Items {
			name, o := item.parse(f.kind)
			objects[name] = o
		}
		if p.Metadata.Continue == "" {
			f.version = p.Metadata.ResourceVersion
			f.policy.replace(f.kind, objects, wire.ParseVersion(f.version))
			return nil
		}
		query.Set("continue", p.Metadata.Continue)
	}
}

func (f *follower) watch(ctx context.Context) (time.Duration, error) {
	response, err := f.client.Do(f.request(ctx, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {f.version},
		"timeoutSeconds": {strconv.Itoa(watchSeconds + rand.N(watchSeconds))},
	}))
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	opened := time.Now()
	f.everWatched = true
	f.policy.setWatching(f.kind, true)
	defer f.policy.setWatching(f.kind, false)

	from := f.version
	defer func() {
		f.empties++
		if f.version != from || time.Since(opened) >= settled {
			f.empties = 0
		}
	}()

	events := bufio.NewScanner(response.Body)
	events.Buffer(nil, maxBytes)
	for events.Scan() {
		if err := f.handle(events.Bytes()); err != nil {
			return time.Since(opened), errors.Join(events.Err(), err)
		}
	}
	return time.Since(opened), events.Err()
}

// handle takes in one line of a watch.
func (f *follower) handle(line []byte) error {
	var event struct {
		Type   watch.EventType
		Object struct {
			manifest
			// Code and Message are those of an ERROR's Status.
			Code    int32
			Message string
		}
	}
	if err := json.Unmarshal(line, &event); err != nil {
		return fmt.Errorf("%w in a watch of %ss: %w", wire.ErrMalformed, f.kind, err)
	}
	switch event.Type {
	case watch.Added, watch.Modified, watch.Deleted:
		name, o := event.Object.parse(f.kind)
		f.policy.apply(name, o, event.Type == watch.Deleted)
	case watch.Bookmark:
	default:
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: event.Object.Code, Message: event.Object.Message}}
	}
	// A server whose cache is behind our list may send a bookmark of an older version.
	version := event.Object.Metadata.ResourceVersion
	if wire.ParseVersion(version) >= wire.ParseVersion(f.version) {
		f.version = version
	}
	return nil
}
