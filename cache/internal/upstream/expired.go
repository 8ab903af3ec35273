package upstream

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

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
