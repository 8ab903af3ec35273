package identity

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/status"
)

const day = 24 * time.Hour

func TestATokenIsExpiringInTheLastQuarterOfItsLifeAndForTwoWeeksAtMost(t *testing.T) {
	for life, warning := range map[time.Duration]time.Duration{8 * time.Hour: 2 * time.Hour, 365 * day: 14 * day} {
		synctest.Test(t, func(t *testing.T) {
			var tokens TokensInUse
			tokens.Use(&Consumer{Token: &token.Grant{ID: "a", Issued: time.Now(), Expires: time.Now().Add(life)}})
			time.Sleep(life - warning - time.Second)
			early := tokens.Report()[0]
			time.Sleep(2 * time.Second)
			if late := tokens.Report()[0]; early.Expiring || !late.Expiring || !late.LastUsed.Equal(time.Now()) {
				t.Errorf("with a life of %v: %+v, and then %+v", life, early, late)
			}
		})
	}
}

func TestARefusalAndThenItsTokenAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tokens TokensInUse
		tokens.Use(&Consumer{Token: &token.Grant{ID: "a"}})()
		tokens.NoteImpersonation("a", &status.Fault{})
		if tokens.Report()[0].LastError == nil {
			t.Error("the refusal is not shown")
		}
		time.Sleep(tokenMemory)
		if tokens.Report()[0].LastError != nil {
			t.Error("an old refusal is shown")
		}
		time.Sleep(time.Second)
		if left := tokens.Report(); len(left) > 0 {
			t.Errorf("%+v is still in use", left)
		}
	})
}
