package kube

import (
	"hash/maphash"
	"maps"
	"strconv"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Resume goes on after a page that was cut, so that Next is where it was. It reports false if that
// can't be done, or got no further the last time. The server cuts a list that is read for over a minute.
func (l *Listing) Resume(cut error) bool {
	if l.page == nil || IsAnswer(cut) || l.given <= l.givenBefore {
		return false
	}
	l.page.close() // its memory is of no more use
	hasVersion := wire.ParseVersion(l.ResourceVersion) != 0
	if hasVersion && !l.query.Has("continue") {
		maps.Copy(l.query, Exactly(l.ResourceVersion))
	}
	if given, ok := l.findRest(); ok {
		l.ResourceVersion = given.ResourceVersion
		return l.continueAt(given.Continue) == nil
	}
	l.givenBefore = l.given
	return hasVersion && l.request() == nil
}

// findRest lists the metadata of just what the page has given, for the token that follows it. To read the page again
// might take the whole minute once more.
//
// A page of custom resources has not told its version when it is cut. If what it gave is still the same, the list
// goes on at the most recent one.
func (l *Listing) findRest() (given Page, ok bool) {
	client, query := *l.client, maps.Clone(l.query)
	client.Accept = wire.MetadataAccept
	query.Set("limit", strconv.Itoa(l.given))
	count, sum := 0, uint64(0)
	given, err := client.page(l.ctx, query, func(o *wire.Object) error {
		if count, sum = count+1, addToSum(sum, o); count > l.given { // a server may ignore the limit
			return errOtherPage
		}
		return nil
	})
	return given, err == nil && sum == l.sum && given.Continue != "" && wire.ParseVersion(given.ResourceVersion) != 0 &&
		(l.ResourceVersion == "" || l.ResourceVersion == given.ResourceVersion)
}

func addToSum(sum uint64, o *wire.Object) uint64 {
	return sum + maphash.Comparable(tokenSeed, [2]string{o.Key, o.ResourceVersion})
}
