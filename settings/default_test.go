package settings

import (
	"reflect"
	"testing"
)

func TestOnlyAWhollyZeroStructMeansTheDefaults(t *testing.T) {
	if got := (Proxy{}).OrDefault(); !reflect.DeepEqual(got, DefaultProxy()) {
		t.Errorf("a zero Proxy became %+v", got)
	}
	if got := (Cluster{}).OrDefault(); !reflect.DeepEqual(got, DefaultCluster()) {
		t.Errorf("a zero Cluster became %+v", got)
	}

	edited := DefaultCluster()
	edited.NoCache, edited.Streams.MaxStaleness = nil, 0
	if got := edited.OrDefault(); !reflect.DeepEqual(got, edited) {
		t.Errorf("single zeros became %+v", got)
	}
	edited.Streams, edited.Shim = Streams{}, Shim{}
	got := edited.OrDefault()
	want := DefaultCluster()
	if got.NoCache != nil || got.Streams != want.Streams || !reflect.DeepEqual(got.Shim, want.Shim) {
		t.Errorf("zero structs inside a Cluster became %+v", got)
	}
}
