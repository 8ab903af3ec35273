package differential_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchproxy/watchproxy/test/bed"
)

// format is the Accept header of a watch, as a real client sends it.
type format struct{ name, accept string }

const (
	protobufType = "application/vnd.kubernetes.protobuf"
	asMetadata   = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
)

var (
	plainJSON = format{"json", "application/json"}
	protobuf  = format{"protobuf", protobufType + ",application/json"}
	table     = format{"table", "application/json;as=Table;v=v1;g=meta.k8s.io,application/json;as=Table;v=v1beta1;g=meta.k8s.io,application/json"}

	jsonMetadata     = format{"json-metadata", "application/json" + asMetadata}
	protobufMetadata = format{"protobuf-metadata", protobufType + asMetadata + "," + jsonMetadata.accept + ",application/json"}

	// cachedFormats are those whose lists the cache serves.
	cachedFormats = []format{plainJSON, protobuf, jsonMetadata, protobufMetadata}
	formats       = append(slices.Clone(cachedFormats), table)
)

func isProtobuf(r *bed.Response) bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), protobufType)
}

// list returns the answer to a list, unzipped if its header says that it is zipped.
func (s side) list(t *testing.T, f format, path string) *bed.Response {
	t.Helper()
	accept := strings.ReplaceAll(f.accept, "PartialObjectMetadata", "PartialObjectMetadataList")
	answer := s.For(t).With("Accept", accept).Do(http.MethodGet, path, nil)
	if answer.Header.Get("Content-Encoding") == "gzip" {
		reader, err := gzip.NewReader(bytes.NewReader(answer.Body))
		bed.Check(t, err)
		answer.Body, err = io.ReadAll(reader)
		bed.Check(t, err)
	}
	return answer
}

func unwrap(t *testing.T, envelope []byte) (unknown runtime.Unknown) {
	t.Helper()
	bed.Check(t, unknown.Unmarshal(bytes.TrimPrefix(envelope, []byte("k8s\x00"))))
	return unknown
}

var tableAge = regexp.MustCompile(`"(\d+[smh])+"`)

// withoutAge blanks the cells that change with the clock.
func withoutAge(document []byte) []byte {
	parts := bytes.Split(document, []byte(`"cells":`))
	for i := 1; i < len(parts); i++ {
		cells, rest, _ := bytes.Cut(parts[i], []byte(`"object":`))
		parts[i] = slices.Concat(tableAge.ReplaceAll(cells, []byte("AGE")), rest)
	}
	return bytes.Join(parts, nil)
}

// splitList returns a list's metadata, and all its other bytes.
func splitList(t *testing.T, answer *bed.Response) (meta metav1.ListMeta, rest []byte) {
	t.Helper()
	bed.Check(t, answer.Err())
	if isProtobuf(answer) {
		list := unwrap(t, answer.Body)
		encoded, length := protowire.ConsumeBytes(list.Raw[1:])
		bed.Check(t, meta.Unmarshal(encoded))
		return meta, fmt.Append(nil, list.TypeMeta, string(list.Raw[1+length:]))
	}
	// Parsing the items would take most of the suite's time. A custom resource's metadata comes after them.
	key, find := []byte(`"metadata":`), bytes.Index
	if bytes.HasPrefix(answer.Body, []byte(`{"apiVersion"`)) {
		find = bytes.LastIndex
	}
	at := find(answer.Body, key) + len(key)
	decoder := json.NewDecoder(bytes.NewReader(answer.Body[at:]))
	bed.Check(t, decoder.Decode(&meta))
	return meta, withoutAge(slices.Concat(answer.Body[:at], answer.Body[at+int(decoder.InputOffset()):]))
}

func listMeta(t *testing.T, answer *bed.Response) metav1.ListMeta {
	t.Helper()
	meta, _ := splitList(t, answer)
	return meta
}

// position says where a list goes on, and how much of it is left.
func position(t *testing.T, meta metav1.ListMeta) string {
	t.Helper()
	var token struct{ V, Start string }
	if meta.Continue != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(meta.Continue)
		bed.Check(t, err)
		bed.Check(t, json.Unmarshal(decoded, &token))
	}
	remaining, _ := json.Marshal(meta.RemainingItemCount)
	// The server writes the key with a slash from its watch cache, and without one from etcd.
	return fmt.Sprintf("%s from %q, %s left", token.V, strings.TrimPrefix(token.Start, "/"), remaining)
}

func expectSameHead(t *testing.T, what string, got, want *bed.Response) (same bool) {
	t.Helper()
	head := func(r *bed.Response) string {
		text := fmt.Sprint(r.Code)
		for _, name := range []string{"Content-Type", "Content-Encoding", "Warning", "Sec-Websocket-Protocol"} {
			text += fmt.Sprintf(" %s:%q", name, r.Header.Values(name))
		}
		return text
	}
	if head(got) != head(want) {
		t.Errorf("%s, answered as %s:\n proxy: %s %.300q\ndirect: %s %.300q", what, origin(got), head(got), got.Body, head(want), want.Body)
	}
	return head(got) == head(want)
}

func expectSameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(0, at-100)
	t.Errorf("%s differs at byte %d:\n proxy: %.300q\ndirect: %.300q", what, at, got[from:], want[from:])
}

// expectSameAnswer compares every byte but a Table's ages.
func expectSameAnswer(t *testing.T, what string, got, want *bed.Response) {
	t.Helper()
	if expectSameHead(t, what, got, want) {
		expectSameBytes(t, what, withoutAge(got.Body), withoutAge(want.Body))
	}
}

// expectSameList compares all but the list's version, which any write in the cluster may move.
func expectSameList(t *testing.T, what string, got, want *bed.Response) {
	t.Helper()
	if want.Err() != nil {
		expectSameAnswer(t, what, got, want)
	} else if expectSameHead(t, what, got, want) {
		gotMeta, gotRest := splitList(t, got)
		wantMeta, wantRest := splitList(t, want)
		expectEqual(t, what, position(t, gotMeta), position(t, wantMeta))
		if unorderedServer && !bytes.Equal(gotRest, wantRest) {
			gotRest, wantRest = sortedItems(t, got), sortedItems(t, want)
		}
		expectSameBytes(t, what, gotRest, wantRest)
	}
}

func sortedItems(t *testing.T, answer *bed.Response) []byte {
	t.Helper()
	var items [][]byte
	if isProtobuf(answer) {
		for rest := unwrap(t, answer.Body).Raw; len(rest) > 0; {
			_, _, length := protowire.ConsumeField(rest)
			items, rest = append(items, rest[:length]), rest[length:]
		}
		items = items[1:] // the first field is the list's metadata
	} else {
		var list struct{ Items, Rows []json.RawMessage }
		answer.Decode(t, &list)
		for _, item := range append(list.Items, list.Rows...) {
			items = append(items, withoutAge(item))
		}
	}
	slices.SortFunc(items, bytes.Compare)
	return bytes.Join(items, nil)
}

// expectClusterAtItsVersion compares a whole list, to the byte, with the cluster's at the version that it claims.
func expectClusterAtItsVersion(t *testing.T, direct side, f format, path string, got *bed.Response) {
	t.Helper()
	want := direct.list(t, f, query(path, exactly+listMeta(t, got).ResourceVersion))
	if unorderedServer && got.Source() == "forward" {
		expectSameList(t, f.name+" "+path, got, want)
		return
	}
	expectSameAnswer(t, f.name+" "+path, got, want)
}
