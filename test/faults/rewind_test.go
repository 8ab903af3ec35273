package faults_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func number(t *testing.T, version string) int {
	t.Helper()
	n, err := strconv.Atoi(version)
	bed.Check(t, err)
	return n
}

func followsARestore(t *testing.T, cluster *bed.Cluster) {
	// The one reconnects at once. The other is kept out until the cluster has passed its old version.
	early, late := newRigOn(t, cluster, relay.HTTPOptions{}), newRigOn(t, cluster, relay.HTTPOptions{})
	rigs := []*rig{early, late}
	for _, r := range rigs {
		r.create("changed-after-the-backup")
		r.create("deleted-after-the-backup")
	}
	backup := cluster.Backup()
	// More than a starting server writes by itself.
	for range 50 {
		early.change("changed-after-the-backup")
	}
	informers, cursors := map[*rig]*bed.Consumer{}, map[*rig]pair{}
	for _, r := range rigs {
		r.change("changed-after-the-backup")
		r.remove("deleted-after-the-backup")
		r.create("created-after-the-backup")
		informers[r], cursors[r] = r.client.Reflect(r.path(shared)), r.watch(shared, "")
	}
	own := early.watch(dedicated, "")
	check := func(r *rig, cause string) {
		t.Helper()
		expect(t, "changes before the 410", outline(expectError(t, cursors[r].Watch, http.StatusGone)), "")
		expect(t, "resets for "+cause, r.resets("cause="+cause), 1)
		expect(t, "objects in the cache", len(r.cached(r.path(shared)).Items), 2)
		informers[r].WaitConverged(r.direct)
	}

	late.takeDown()
	down := time.Now()
	oldHead := late.cachedVersion()
	cluster.Restore(backup)
	check(early, "rewind")
	expectError(t, own.Watch, http.StatusGone, "ahead of the cluster")
	expectError(t, early.client.Watch(from(early.path(shared), oldHead)), http.StatusGone, "ahead of the cluster")

	// These writes are in another namespace, so no event of the late stream can give the restore away.
	for number(t, early.direct.List(early.path(shared)).Metadata.ResourceVersion) <= number(t, oldHead) {
		early.change("changed-after-the-backup")
	}
	// A shorter outage is not taken for a possible restore.
	bed.Sleep(t.Context(), time.Until(down.Add(4*time.Second)))
	late.sockets.Heal()
	check(late, "drift")
	informers[early].WaitConverged(early.direct)
}
