package wire

import (
	"bytes"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// JoinedTable puts the rows of Tables with different columns into one, behind a column of its own.
// Columns are matched by name. They are only ever added, so a cell keeps its place.
type JoinedTable struct {
	typ         *Type
	definitions [][]byte
	// places has the positions of the columns of each name, which a Table may have more than once.
	places map[string][]int
	// layouts has, for a Table's column definitions, where each of its cells goes.
	layouts map[string][]int
}

// NewJoinedTable returns a Table with one column.
func NewJoinedTable(first metav1.TableColumnDefinition) *JoinedTable {
	definition, _ := json.Marshal(first) // a definition always encodes
	return &JoinedTable{definitions: [][]byte{definition}, places: map[string][]int{}, layouts: map[string][]int{}}
}

// Type has the columns so far. It is another one after they have changed, and nil until a Table has been included.
func (j *JoinedTable) Type() *Type { return j.typ }

// Include adds those of a Table's columns that are new.
func (j *JoinedTable) Include(t *Type) { j.layoutOf(t) }

func (j *JoinedTable) layoutOf(t *Type) []int {
	if layout, known := j.layouts[string(t.columns)]; known {
		return layout
	}
	var layout []int
	before, seen := len(j.definitions), map[string]int{}
	for definition := range elements(t.columns) {
		name := text(member(definition, "name"))
		if seen[name] == len(j.places[name]) {
			j.places[name] = append(j.places[name], len(j.definitions))
			j.definitions = append(j.definitions, definition)
		}
		layout = append(layout, j.places[name][seen[name]])
		seen[name]++
	}
	j.layouts[string(t.columns)] = layout
	if j.typ == nil || len(j.definitions) > before {
		j.typ = newType(JSON, t.APIVersion, t.Kind)
		j.typ.columns = jsonArray(j.definitions)
	}
	return layout
}

// Row includes the columns of a row, and returns it as a row of the joined Table. Cells that it lacks are null.
func (j *JoinedTable) Row(o *Object, first string) *Object {
	layout := j.layoutOf(o.typ)
	cells := slices.Repeat([][]byte{[]byte("null")}, len(j.definitions))
	cells[0] = appendQuoted(nil, first)
	for cell := range elements(member(o.body, "cells")) {
		if len(layout) > 0 {
			cells[layout[0]], layout = cell, layout[1:]
		}
	}
	row := o.withBody(replaceMember(o.body, jsonArray(cells), "cells"))
	row.typ = j.typ
	return row
}

func jsonArray(values [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(values, []byte(",")), []byte("]"))
}

// tableEnvelope returns what stands before and after the rows of a Table.
func tableEnvelope(l *List) (before, after []byte) {
	before = appendQuoted(append(l.Type.headFor(l.Type.Kind), `"metadata":{"resourceVersion":`...), l.ResourceVersion)
	if l.Continue != "" {
		before = appendQuoted(append(before, `,"continue":`...), l.Continue)
	}
	columns := l.Type.columns
	if columns == nil {
		columns = []byte("null")
	}
	before = append(append(appendRemaining(before, l), `},"columnDefinitions":`...), columns...)
	return append(before, `,"rows":[`...), []byte("]}\n")
}
