package openapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"

	"github.com/watchproxy/watchproxy/shim/internal/reply"
)

const v2Protobuf = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"

// notYAML matches what a JSON string may hold and a YAML one may not. gnostic reads JSON as YAML.
var notYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

type swagger struct {
	Swagger     string              `json:"swagger"`
	Info        info                `json:"info"`
	Paths       map[string]pathItem `json:"paths"`
	Definitions models              `json:"definitions"`
}

// toV2 uses the document up.
func (d *document) toV2(protobuf bool) (*reply.Document, error) {
	for _, m := range d.Components.Schemas {
		m.visit((*model).downgrade)
	}
	for path, item := range d.Paths {
		d.Paths[path] = pathItem{downgradeParameters(item.Parameters), item.Patch}
		item.Patch.Parameters, item.Patch.Responses = downgradeParameters(item.Patch.Parameters), responseOK()
		if body := item.Patch.RequestBody; body != nil {
			item.Patch.Consumes, item.Patch.RequestBody = slices.Sorted(maps.Keys(body.Content)), nil
		}
	}
	v2 := swagger{"2.0", d.Info, d.Paths, d.Components.Schemas}
	if !protobuf {
		return reply.JSON(v2)
	}
	text, err := json.Marshal(v2)
	if err != nil {
		return nil, err
	}
	parsed, err := openapiv2.ParseDocument(notYAML.ReplaceAllFunc(text, func(char []byte) []byte {
		r, _ := utf8.DecodeRune(char)
		return fmt.Appendf(nil, `\u%04x`, r)
	}))
	if err != nil {
		return nil, fmt.Errorf("encoding OpenAPI v2: %w", err)
	}
	body, err := proto.Marshal(parsed)
	return reply.New(v2Protobuf, body), err
}

// downgradeParameters keeps those of the path and the query, which are all that clients read.
func downgradeParameters(v3 []parameter) (v2 []parameter) {
	for _, p := range v3 {
		downgraded := parameter{Name: p.Name, In: p.In, Required: p.Required || p.In == "path", Type: "string"}
		if p.Schema != nil && (p.Schema.Type == "boolean" || p.Schema.Type == "integer") {
			downgraded.Type = p.Schema.Type
		}
		if p.In == "path" || p.In == "query" {
			v2 = append(v2, downgraded)
		}
	}
	return v2
}
