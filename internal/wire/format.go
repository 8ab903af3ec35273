// Package wire reads and writes the API server's lists and watch events. It parses
// only metadata, so that an object leaves with the bytes that it came with.
package wire

import (
	"cmp"
	"fmt"
	"mime"
	"slices"
	"strings"

	"github.com/munnerz/goautoneg"
)

// Encoding is a media type that lists and events come in.
type Encoding string

// The encodings.
const (
	JSON     Encoding = "application/json"
	Protobuf Encoding = "application/vnd.kubernetes.protobuf"
)

// EncodingOf reads a Content-Type header.
func EncodingOf(contentType string) (Encoding, error) {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if encoding := Encoding(mediaType); encoding == JSON || encoding == Protobuf {
		return encoding, nil
	}
	return "", fmt.Errorf("%w: content type %q", ErrMalformed, contentType)
}

// WatchContentType is the Content-Type of a watch.
func (e Encoding) WatchContentType() string {
	if e == Protobuf {
		return string(e) + ";stream=watch"
	}
	return string(e)
}

// Shape is how much of an object is sent: the kind that it is converted to.
type Shape string

// The shapes.
const (
	Full     Shape = ""
	Metadata Shape = "PartialObjectMetadata"
	Table    Shape = "Table"
)

const metaGroup = "meta.k8s.io"

func shapeOf(apiVersion, kind string) Shape {
	if shape := Shape(kind); strings.HasPrefix(apiVersion, metaGroup+"/") && (shape == Metadata || shape == Table) {
		return shape
	}
	return Full
}

// Format is an encoding and a shape.
type Format struct {
	Encoding Encoding
	Shape    Shape
}

func (f Format) String() string {
	name := "json"
	if f.Encoding == Protobuf {
		name = "protobuf"
	}
	switch f.Shape {
	case Metadata:
		return name + "-metadata"
	case Table:
		return "table"
	default:
		return name
	}
}

// Accept is the header that asks a watch for this format.
func (f Format) Accept() string {
	if f.Shape == Full {
		return string(f.Encoding)
	}
	return fmt.Sprintf("%s;as=%s;g=%s;v=v1", f.Encoding, f.Shape, metaGroup)
}

// MetadataAccept asks a watch for metadata alone, where the server can give it.
var MetadataAccept = Format{JSON, Metadata}.Accept() + "," + string(JSON)

// BriefAccept asks for the least that names each object and its version.
var BriefAccept = Format{Protobuf, Metadata}.Accept() + "," + MetadataAccept

var toListAccept = strings.NewReplacer(";stream=watch", "",
	"as="+string(Metadata)+"List", "as="+string(Metadata)+"List", "as="+string(Metadata), "as="+string(Metadata)+"List")

// ListAccept turns a watch's Accept header into that of the matching list. A list's stays as it is.
func ListAccept(watchAccept string) string { return toListAccept.Replace(watchAccept) }

// JSONAccept keeps the clauses of an Accept header that ask for JSON, with their parameters. It may keep none.
func JSONAccept(accept string) string {
	clauses := slices.DeleteFunc(strings.Split(cmp.Or(accept, string(JSON)), ","), func(clause string) bool {
		mediaType, _, _ := mime.ParseMediaType(strings.Split(clause, ";")[0])
		return mediaType != string(JSON) && mediaType != "*/*"
	})
	return strings.Join(clauses, ",")
}

// Preference is what an Accept header asks for.
type Preference struct {
	Format
	// OrJSON is set when JSON is next in line, for a resource that has no protobuf form.
	OrJSON bool
}

// Negotiate reads an Accept header. It reports false unless the first choice is a format of ours.
func Negotiate(accept string, watch bool) (Preference, bool) {
	if accept == "" {
		return Preference{Format: Format{Encoding: JSON}}, true
	}
	// The API server's own parser, so that ties between clauses fall the same way.
	clauses := goautoneg.ParseAccept(accept)
	if len(clauses) == 0 {
		return Preference{}, false
	}
	first, ok := formatOf(clauses[0], watch)
	preference := Preference{Format: first}
	if len(clauses) > 1 {
		second, known := formatOf(clauses[1], watch)
		preference.OrJSON = known && second == Format{Encoding: JSON}
	}
	return preference, ok
}

// KnownAccept returns an Accept header with only the clauses that name formats of ours, or "" if there are none.
func KnownAccept(accept string, watch bool) string {
	var known []string
	for _, clause := range goautoneg.ParseAccept(accept) {
		if format, ok := formatOf(clause, watch); ok {
			known = append(known, format.Accept())
		}
	}
	if watch {
		return strings.Join(known, ",")
	}
	return ListAccept(strings.Join(known, ","))
}

func formatOf(clause goautoneg.Accept, watch bool) (Format, bool) {
	var format Format
	switch mediaType := clause.Type + "/" + clause.SubType; mediaType {
	case string(JSON), "*/*": // the server refuses "application/*"
		format.Encoding = JSON
	case string(Protobuf):
		format.Encoding = Protobuf
	default:
		return format, false
	}
	params := len(clause.Params)
	if watch && clause.Params["stream"] == "watch" {
		params--
	}
	if params == 0 {
		return format, true
	}
	switch as := clause.Params["as"]; {
	case as == string(Table) && format.Encoding == JSON:
		format.Shape = Table
	case watch && as == string(Metadata), !watch && as == string(Metadata)+"List":
		format.Shape = Metadata
	default:
		return format, false
	}
	return format, params == 3 && clause.Params["g"] == metaGroup && clause.Params["v"] == "v1"
}
