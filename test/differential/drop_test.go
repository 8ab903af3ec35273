package differential_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// dropping adds the parameter to each clause, with a target that no server knows.
func (f format) dropping() format {
	const parameter = ";drop=no.such+metadata.managedFields"
	return format{f.name + " with drop", strings.ReplaceAll(f.accept, ",", parameter+",") + parameter}
}

// leanJSON cuts every managedFields out of a document, in which no other string has that name.
func leanJSON(t *testing.T, document []byte) []byte {
	t.Helper()
	for {
		before, rest, found := bytes.Cut(document, []byte(`,"managedFields":`))
		if !found {
			return document
		}
		var value json.RawMessage
		bed.Check(t, json.NewDecoder(bytes.NewReader(rest)).Decode(&value))
		document = slices.Concat(before, rest[len(value):])
	}
}

type protobufObject interface {
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// leanProtobuf has Kubernetes' own types encode an object or a list without managedFields.
func leanProtobuf(t *testing.T, document []byte) []byte {
	t.Helper()
	envelope := unwrap(t, document)
	object := map[string]protobufObject{
		"ConfigMap": &corev1.ConfigMap{}, "PartialObjectMetadata": &metav1.PartialObjectMetadata{},
		"ConfigMapList": &corev1.ConfigMapList{}, "PartialObjectMetadataList": &metav1.PartialObjectMetadataList{},
	}[envelope.Kind]
	bed.Check(t, object.Unmarshal(envelope.Raw))
	drop := func(o runtime.Object) error {
		o.(metav1.Object).SetManagedFields(nil)
		return nil
	}
	if meta.IsListType(object) {
		bed.Check(t, meta.EachListItem(object, drop))
	} else {
		bed.Check(t, drop(object))
	}
	var err error
	envelope.Raw, err = object.Marshal()
	bed.Check(t, err)
	encoded, err := envelope.Marshal()
	bed.Check(t, err)
	return append([]byte("k8s\x00"), encoded...)
}

// lean returns the cluster's answer as it would be without managedFields, which it must have.
func lean(t *testing.T, answer *bed.Response) *bed.Response {
	t.Helper()
	cut, without := leanJSON, *answer
	if isProtobuf(answer) {
		cut = leanProtobuf
	}
	if without.Body = cut(t, answer.Body); len(without.Body) == len(answer.Body) {
		t.Fatalf("the cluster's answer has no managedFields: %.300q", answer.Body)
	}
	return &without
}

// leanStream is lean for a watch.
func leanStream(t *testing.T, s *stream) *stream {
	read := s.read
	s.read = func() ([]byte, bool, error) {
		frame, isBinary, err := read()
		if err != nil || !isBinary {
			return leanJSON(t, frame), isBinary, err
		}
		var e metav1.WatchEvent
		bed.Check(t, e.Unmarshal(frame))
		e.Object.Raw = leanProtobuf(t, e.Object.Raw)
		frame, err = e.Marshal()
		return frame, true, err
	}
	return s
}

func TestDropLeavesOutManagedFieldsAndNothingElse(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ flag, list, watch string }{
		{"--mode=cache", "cache", "cache"},
		{"--no-cache=configmaps", "forward", "dedicated"},
		{"--mode=forward", "forward", "forward"},
	} {
		t.Run(c.flag, func(t *testing.T) {
			t.Parallel()
			r := start(t, c.flag)
			path := configMaps.path(r.direct.NewNamespace())
			now := r.fill(t, configMaps, path, "a", "b", "c")
			var pairs []pair
			for _, f := range formats {
				for _, over := range []transport{http2, webSocket} {
					got := r.proxied.watch(t, over, f.dropping(), path)
					pairs = append(pairs, pair{got, leanStream(t, r.direct.watch(t, over, f, path)), number(t, now)})
					if over == http2 {
						expectEqual(t, got.what, got.Source(), c.watch)
					}
				}
				pairs = append(pairs, watchBoth(t, r.proxied, r.direct, http2, f, path, "", now))
				r.compareDroppedReads(t, f, path, now, c.list)
			}
			r.direct.Patch(path+"/a", configMaps.object("a", "db"))
			r.direct.Delete(path + "/b")
			last := r.fill(t, configMaps, path, "d")
			for _, p := range pairs {
				p.expectSame(t, last)
			}
			for _, request := range r.link.Requests(relay.Any) {
				if accept := request.Header.Get("Accept"); strings.Contains(accept, "drop") {
					t.Errorf("%s was sent with %s", request.URI, accept)
				}
			}
		})
	}
}

func (r rig) compareDroppedReads(t *testing.T, f format, path, now, source string) {
	t.Helper()
	if f == table {
		source = "forward"
	}
	for _, parameters := range []string{notOlderThan + now, notOlderThan + now + "&limit=2", exactly + now} {
		request := query(path, parameters)
		got := r.proxied.list(t, f.dropping(), request)
		expectSameList(t, f.name+" "+request, got, lean(t, r.direct.list(t, f, request)))
		if parameters != exactly+now {
			expectEqual(t, f.name+" "+request, got.Source(), source)
		}
	}
	for request, source := range map[string]string{path + "/a": "forward", path + "/a?resourceVersion=0": source} {
		got, want := r.proxied.get(t, f.dropping(), request), lean(t, r.direct.get(t, f, request))
		expectSameHead(t, f.name+" "+request, got, want)
		expectSameBytes(t, f.name+" "+request, withoutAge(got.Body), withoutAge(want.Body))
		expectEqual(t, f.name+" "+request, got.Source(), source)
	}
	expectSameAnswer(t, f.name, r.proxied.get(t, f.dropping(), path+"/none"), r.direct.get(t, f, path+"/none"))
}

// A custom resource has its keys in alphabetical order, so managedFields are not the last of its metadata.
func TestAnObjectThatWasReadWithDropKeepsItsManagedFieldsThroughAnUpdate(t *testing.T) {
	t.Parallel()
	r := start(t)
	crd := r.direct.CreateCRD(bed.CRD{})
	path := crd.Path(r.direct.NewNamespace())
	now := r.direct.Create(query(path, "fieldManager=author"), crd.Object("a", "1")).ResourceVersion
	for _, request := range []string{query(path, notOlderThan+now), query(path, exactly+now)} {
		got := r.proxied.list(t, protobuf.dropping(), request)
		expectSameList(t, request, got, lean(t, r.direct.list(t, protobuf, request)))
	}
	read := r.proxied.get(t, plainJSON.dropping(), path+"/a").Body
	written := r.proxied.Must("PUT", path+"/a", bytes.Replace(read, []byte(`"spec":{`), []byte(`"spec":{"more":1,`), 1))
	bed.Contains(t, string(written.Body), `"manager":"author"`, `"more":1`)
}

func TestDroppedAndWholeObjectsShareAStreamAndNoGzippedBlock(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := r.fillLarge(t)
	now := r.direct.Object(path + "/large-2").ResourceVersion
	zipped := func(s side) side { return side{s.With("Accept-Encoding", "gzip"), s.endpoint} }
	for _, f := range []format{plainJSON, protobuf} {
		r.proxied.awaitVersion(t, f, path, now)
		for _, request := range []string{query(path, notOlderThan+now), query(path, exactly+now)} {
			whole := zipped(r.direct).list(t, f, request)
			expectEqual(t, "the cluster's coding", whole.Header.Get("Content-Encoding"), "gzip")
			for range 2 {
				expectSameList(t, f.name+" dropped", zipped(r.proxied).list(t, f.dropping(), request), lean(t, whole))
				expectSameList(t, f.name+" whole", zipped(r.proxied).list(t, f, request), whole)
			}
		}
	}
	if !oldServer { // it has no streaming lists
		r.compareZippedEvents(t, path)
	}
	expectEqual(t, "streams, one for each encoding", len(r.report().Streams), 2)
	bed.WaitFor(t, "upstream watches", 2, func() int { return r.link.OpenWatches("configmaps") })
}

func (r rig) compareZippedEvents(t *testing.T, path string) {
	t.Helper()
	open := func(s side, f format) *stream {
		events, _ := side{s.With("Accept", f.accept), s.endpoint}.gunzipped(t, query(path, "watch=true", streaming))
		return &stream{Response: &bed.Response{}, what: f.name, close: func() {}, read: func() ([]byte, bool, error) {
			line, err := events.ReadBytes('\n')
			return line, false, err
		}}
	}
	var pairs []pair
	for range 2 {
		pairs = append(pairs,
			pair{got: open(r.proxied, plainJSON.dropping()), want: leanStream(t, open(r.direct, plainJSON))},
			pair{got: open(r.proxied, plainJSON), want: open(r.direct, plainJSON)})
	}
	compare := func(last string) {
		for _, p := range pairs {
			got, want := p.changes(p.got.until(t, last)), p.changes(p.want.until(t, last))
			if !slices.EqualFunc(got, want, func(a, b event) bool { return bytes.Equal(a.frame, b.frame) }) {
				t.Errorf("%s: the events %v are not the server's %v", p.got.what, got, want)
			}
		}
	}
	compare(r.direct.Object(path + "/large-2").ResourceVersion)
	compare(r.fill(t, configMaps, path, "later"))
}
