package settings

import (
	"strings"
	"testing"
	"time"
)

func TestTheDefaultsAndEachZeroThatMeansNeverAreValid(t *testing.T) {
	c := DefaultCluster()
	c.Streams.MaxStaleness, c.Streams.DriftCheckInterval, c.Streams.MergeNamespaces = 0, 0, 0
	c.NoCache, c.WriteLoopObjectLimit, c.WriteLoopResourceLimit = nil, 0, 0
	for _, err := range []error{DefaultProxy().Validate(), DefaultCluster().Validate(), c.Validate()} {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestAnErrorNamesEveryInvalidField(t *testing.T) {
	c := DefaultCluster()
	c.Mode, c.AuthorizationTTL, c.Poll = "Cache", time.Hour, Resources{"["}
	c.Streams.MaxBackoff, c.Streams.MaxStaleness = 0, -time.Second
	c.Shim = Shim{Disabled: []string{"nope"}, APIGroups: []string{"apps"}, HideUnlistable: true}
	message := c.Validate().Error()
	for _, want := range []string{
		"settings.DefaultCluster", `Mode is "Cache"`, `AuthorizationTTL is "1h0m0s"`, `Poll: "["`,
		"Streams.MaxBackoff", "Streams.MaxStaleness", "Shim.Disabled", "Shim.APIGroups", "Shim.UnlistableAfter",
	} {
		if !strings.Contains(message, want) {
			t.Errorf("%q is missing from: %s", want, message)
		}
	}
}
