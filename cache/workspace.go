package cache

import (
	"net/url"
	"path"
	"strings"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/apipath"
)

// workspaceOf returns what follows /clusters/ in a collection's upstream URL, or "" outside kcp.
func (c *Cache) workspaceOf(collection apipath.Collection) string {
	base := strings.TrimSuffix(c.opts.Server, "/") + collection.Prefix
	parent, last := path.Split(base)
	if !strings.HasSuffix(parent, "/clusters/") || strings.HasSuffix(parent, apipath.ClustersRoot) {
		return ""
	}
	workspace, _ := url.PathUnescape(last) // it has been parsed as a URL before
	return workspace
}

func (c *Cache) isWildcard(collection apipath.Collection) bool {
	return c.workspaceOf(collection) == "*"
}

// hasWorkspacePath reports whether kcp looks up the stream's logical cluster, from a path such as root:team, at each request.
func (s *stream) hasWorkspacePath() bool {
	return strings.Contains(s.cache.workspaceOf(s.client.Collection), ":")
}

// vetReadiness fails while kcp starts. It knows no paths then, and shows system:masters every workspace as empty.
// While the stream's watch is open, there has been no restart.
func (s *stream) vetReadiness() error {
	s.mu.Lock()
	watching := s.endFeed != nil && s.contact.failure == nil
	s.mu.Unlock()
	if watching || !s.hasWorkspacePath() {
		return nil
	}
	return s.client.Ready(s.ctx)
}

// mayBeOrphaned reports whether the stream's workspace may have been deleted, which empties it, and made again.
// Its path then leads to a new logical cluster, while an open watch stays with the old one.
func (s *stream) mayBeOrphaned(st *store.Store) bool {
	return s.hasWorkspacePath() && st.Stats().Objects == 0
}

// vetBookmark keeps an orphaned watch, which still gets bookmarks, from moving the store past objects that it never heard of.
func (s *stream) vetBookmark(st *store.Store) error {
	if !s.mayBeOrphaned(st) {
		return nil
	}
	if _, err := s.currentVersion(s.ctx, st); err != nil {
		return s.relistOrphan(st) // the watch's position has passed the bookmark, so it can't resume
	}
	return nil
}

func (s *stream) relistOrphan(st *store.Store) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == st {
		s.relistLocked("workspace")
	}
	return errRestart
}
