package bed

import (
	"strings"
	"testing"
)

func TestStateObjectsToEventsThatNoServerMaySend(t *testing.T) {
	event := func(eventType, uid, version string) Event {
		return Event{Type: eventType, Object: Object{Meta: Meta{Name: "a", UID: uid, ResourceVersion: version}}}
	}
	for name, test := range map[string]struct {
		then []Event
		want string
	}{
		"recreated":           {[]Event{event(Deleted, "x", "10"), event(Added, "y", "11")}, ""},
		"delete replayed":     {[]Event{event(Deleted, "x", "10"), event(Deleted, "x", "10")}, ""},
		"deleted twice":       {[]Event{event(Deleted, "x", "11"), event(Deleted, "x", "12")}, "wasn't given"},
		"another UID changed": {[]Event{event(Modified, "y", "11")}, "wasn't given"},
		"added twice":         {[]Event{event(Added, "y", "11")}, "holds"},
		"backwards":           {[]Event{event(Bookmark, "", "9")}, "after version 10"},
	} {
		state := NewState(List{})
		err := state.Apply(event(Added, "x", "10"))
		for _, event := range test.then {
			Check(t, err)
			err = state.Apply(event)
		}
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestLogInspectionFindsRacesPanicsAndTokens(t *testing.T) {
	for log, want := range map[string]string{
		`{"message":"serving"}`:                         "",
		"====\nWARNING: DATA RACE\n":                    "a data race",
		`{"stack":"goroutine 7 [running]:"}`:            "a panic",
		`{"header":"Bearer ` + Admin.Token + `"}`:       "a token",
		`{"token":"wpx_0123456789.0123456789.0123456"}`: "an issued token",
	} {
		if got, _, _ := strings.Cut(inspectLog(log), ":"); got != want {
			t.Errorf("%s: found %q, want %q", log, got, want)
		}
	}
}
