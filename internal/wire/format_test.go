package wire

import "testing"

func TestOnlyAFirstChoiceOfOursIsNegotiated(t *testing.T) {
	const meta, proto = ";g=meta.k8s.io;v=v1", string(Protobuf)
	for _, c := range []struct{ accept, list, watch string }{
		{"", "json", "json"},
		{"*/*", "json", "json"},
		{"application/*", "", ""},
		{"application/json;stream=watch", "", "json"},
		{proto, "protobuf", "protobuf"},
		{proto + ", */*", "protobuf or json", "protobuf or json"},
		{proto + ";q=0.5,application/json", "json", "json"},
		{"application/cbor,application/json", "", ""},
		{proto + ";as=PartialObjectMetadata" + meta, "", "protobuf-metadata"},
		{"application/json;as=PartialObjectMetadataList" + meta, "json-metadata", ""},
		{"application/json;as=Table" + meta, "table", "table"},
		{"application/json;as=Table;g=meta.k8s.io;v=v1beta1", "", ""},
		{"application/json;as=Table" + meta + ";pretty=1", "", ""},
		{proto + ";as=Table" + meta, "", ""},
		{"rubbish", "", ""},
	} {
		for watch, want := range map[bool]string{false: c.list, true: c.watch} {
			got := ""
			if preference, ok := Negotiate(c.accept, watch); ok {
				if got = preference.String(); preference.OrJSON {
					got += " or json"
				}
			}
			if got != want {
				t.Errorf("%q, watch=%v: got %q, want %q", c.accept, watch, got, want)
			}
		}
	}
}

func TestOnlyVersionsWrittenAsEtcdsAreNumbers(t *testing.T) {
	for text, want := range map[string]uint64{"7": 7, "9223372036854775807": 1<<63 - 1, "": 0, "0": 0, "07": 0, "+7": 0, "-7": 0, "12/34": 0, "9223372036854775808": 0} {
		if got := ParseVersion(text); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}
