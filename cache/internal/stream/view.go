package stream

import (
	"context"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// View is a stream as it stood at one moment. It never changes, though its store moves on.
type View struct {
	// Store is nil until a list has succeeded, after a reset, and while the stream is unshared.
	Store *store.Store
	// Trust ends, with a 410 as its cause, if the cluster contradicts that store. It holds none of the store's memory.
	Trust context.Context
	// Unshared is why consumers must use their own credentials for now, or "".
	Unshared source.Reason
	Stopped  bool

	lastList lastList
	versions versions
	contact  contact
	counts   counts
	// stale is set once contact has been lost for longer than MaxStaleness.
	stale bool
	// suspectAt is when the store is to be compared with a list ahead of its turn, or zero.
	suspectAt time.Time
	// loadIsLarge is set while a list is under way that has passed largeLoad.
	loadIsLarge bool
	// mayLag is set from a list that may be old, or soon will be, until a watch has worked.
	mayLag bool
}

// lastList is what came with the stream's last list.
type lastList struct {
	// began is when the list was asked for, or zero if it could be old. Unless it is behind, the store has every write that finished before.
	began      time.Time
	definition kube.Definition
	warnings   []string
	// behindUntil is the cluster's version at the time of a list that was made at a past one.
	behindUntil uint64
	// mayLag is View.mayLag at first.
	mayLag bool
	// position is where the next watch begins. Only the stream's goroutine uses it.
	position *kube.Position
}

// versions is what a stream knows of versions, beside its store's history.
type versions struct {
	// seen is the highest that the cluster has shown us outside the stream's watch.
	seen uint64
	// expired is the highest that the cluster has refused to watch from.
	expired uint64
	// A consumer at a version below trustedFrom may have got something wrong from us.
	trustedFrom uint64
	wasReset    bool
}

// contact is how a stream stands with upstream.
type contact struct {
	// last is when upstream last showed that it serves the stream.
	last time.Time
	// lost is when that stopped, or zero. A watch that is merely accepted doesn't clear it.
	lost time.Time
	// wentDead is set if the loss was noticed only by a time-out, and so is longer ago.
	wentDead  bool
	watchOpen bool
	// failure ended the last attempt, and is nil once a list or a watch is accepted. fault explains the latest.
	failure error
	fault   *diagnosis.Fault
}

type counts struct {
	reconnects, lists, events uint64
	// verified is what reconnects was when the cluster last showed that it has not gone back.
	verified uint64
}

// Availability is what readers get, in the words of /status.
func (v View) Availability() status.StreamState {
	switch {
	case v.Unshared != "":
		return status.StreamRefused
	case v.Store == nil:
		return status.StreamLoading
	case v.stale:
		return status.StreamStale
	case v.contact.failure != nil:
		return status.StreamReconnecting
	default:
		return status.StreamLive
	}
}

// Live reports whether the store follows the cluster.
func (v View) Live() bool { return v.Availability() == status.StreamLive }

// IsFailing reports whether contact has been lost. A watch that has only just been accepted doesn't end that.
func (v View) IsFailing() bool { return !v.contact.lost.IsZero() }

// failureReason is why a watcher has left a stream that IsFailing.
func (v View) failureReason() source.Reason {
	if code := kube.Code(v.contact.failure); code == http.StatusUnauthorized || code == http.StatusForbidden {
		return source.ProxyNotAllowed
	}
	return source.StreamDown
}

// Err returns nil if the store may be read, and else the source.Miss that says why not.
// A store that may be read and is not Live has old data.
func (v View) Err() error {
	switch v.Availability() {
	case status.StreamLive:
		return nil
	case status.StreamRefused:
		return source.Miss(v.Unshared)
	case status.StreamReconnecting:
		if kube.Code(v.contact.failure) != http.StatusNotFound {
			return nil
		}
	}
	return source.Miss(source.StreamDown)
}

// Covers reports whether a watcher at a version can go on from the store.
func (v View) Covers(version uint64) bool { return v.Store != nil && v.Store.Covers(version) }

// IsBehind reports whether the store began at a past version, and has yet to
// catch up. It serves watches that resume meanwhile, and no list or initial state.
func (v View) IsBehind() bool { return v.Store != nil && v.Store.Head() < v.lastList.behindUntil }

// MayLag reports whether the store is behind, or could be with nothing to show it.
func (v View) MayLag() bool { return v.mayLag || v.isUnverified() || v.IsBehind() }

// isUnverified reports whether a watch has been accepted after a failure, with no check of the store since.
func (v View) isUnverified() bool {
	return v.contact.failure == nil && v.counts.verified < v.counts.reconnects
}

// Newest is the version from which a watch gets only what is new.
func (v View) Newest() uint64 { return max(v.Store.Head(), v.lastList.behindUntil) }

// HasFailed reports whether the stream has nothing to serve, and not just because it is loading.
func (v View) HasFailed() bool {
	return v.Store == nil && (v.contact.failure != nil || v.Unshared != "")
}

// Warnings are the Warning headers of an answer from the view.
func (v View) Warnings() []string {
	if v.Live() {
		return v.lastList.warnings
	}
	age := time.Since(v.contact.last).Round(time.Second)
	warning := fmt.Sprintf(`299 - "watchproxy is out of contact with the cluster: this data is %s old"`, age)
	return append([]string{warning}, v.lastList.warnings...)
}

// Confirmed returns the view for an answer that is known not to be too old, whatever has become of the watch.
func (v View) Confirmed() View {
	v.contact.failure = nil
	return v
}

// KnownVersion is the highest version that the cluster is known to have reached.
func (v View) KnownVersion() uint64 {
	if v.Store == nil {
		return 0
	}
	return max(v.versions.seen, v.Newest())
}

// CheckResume returns 410 for a version that a consumer must not, or can't, go on from.
func (v View) CheckResume(version uint64) error {
	if version < v.versions.trustedFrom {
		return apierrors.NewResourceExpired(fmt.Sprintf(
			"watchproxy found its copy wrong, and has reloaded it since version %d: list again", version))
	}
	return v.checkExpired(version)
}

// checkExpired repeats what the cluster has said of a version, or of a later one, so that it need not say it again.
func (v View) checkExpired(version uint64) error {
	if version <= v.versions.expired && v.Store != nil && !v.Store.Covers(version) {
		return kube.Expired(version, v.versions.expired)
	}
	return nil
}

// StaleError ends a watch that has been out of contact for too long.
func StaleError(lost time.Duration, fault error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf(
		"watchproxy has been out of contact for %s, which is past --max-staleness: %v", lost.Round(time.Second), fault))
}
