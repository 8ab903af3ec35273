package kube

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Position is where a watch goes on after a cut.
type Position struct {
	resourceVersion string
	// deleted are the UIDs that were deleted at that version, while more may follow.
	// Events that expire together share a version, and a cut may fall between them.
	deleted []string
	// headless is set when the last watch got no headers, and its connection is suspect.
	headless bool
	history  history
}

// At returns the position after a version or, given the UIDs that have been deleted at it so far, in its midst.
func At(resourceVersion string, deleted ...string) *Position {
	return &Position{resourceVersion: resourceVersion, deleted: deleted}
}

// ResourceVersion is the last version seen.
func (p *Position) ResourceVersion() string { return p.resourceVersion }

func (p *Position) version() uint64 { return wire.ParseVersion(p.resourceVersion) }

// Hold says that the next watch can't be resumed at first, and so must not be replaced for being quiet.
func (p *Position) Hold() { p.history.held = true }

// Whole reports whether every event of the last version is known to have come.
func (p *Position) Whole() bool { return len(p.deleted) == 0 }

func (p *Position) resumeAt() string {
	if version := wire.ParseVersion(p.resourceVersion); !p.Whole() && version > 1 {
		return wire.FormatVersion(version - 1)
	}
	return p.resourceVersion
}

// advance moves past an event, and reports false if the event is no news.
func (p *Position) advance(event wire.Event, versionsRepeat bool) bool {
	o := event.Object
	if event.Type == watch.Bookmark && o.Version != 0 && o.Version < wire.ParseVersion(p.resourceVersion) {
		return false // from a server whose cache is behind our list
	}
	if o.ResourceVersion != p.resourceVersion {
		p.resourceVersion, p.deleted = o.ResourceVersion, nil
	}
	if event.Type == watch.Deleted && versionsRepeat {
		if slices.Contains(p.deleted, o.UID) {
			return false
		}
		p.deleted = append(p.deleted, o.UID)
	}
	return true
}

// tooOld is how a server's watch cache refuses a version, naming the oldest that it would accept.
const tooOld = "too old resource version: %d (%d)"

// ExpiredUpTo returns the highest version that a 410 for a watch from the given one shows to have expired.
func ExpiredUpTo(version uint64, gone error) uint64 {
	var asked, oldest uint64
	if _, err := fmt.Sscanf(gone.Error(), tooOld, &asked, &oldest); err == nil && asked == version && oldest > version {
		return oldest - 1
	}
	return version
}

// Expired is the server's 410 for a version, where all up to another have expired.
func Expired(version, upTo uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf(tooOld, version, upTo+1))
}
