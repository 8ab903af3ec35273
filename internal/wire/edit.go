package wire

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/watch"
)

// Edit puts what edit returns in place of each event's object, and leaves out the event if that is nil.
// Bookmarks and errors stay as they are.
func (b *Batch) Edit(edit func(Event) *Object) {
	if b.buffer == nil {
		return
	}
	for i, event := range b.buffer.events {
		if event.Type != watch.Bookmark && event.Type != watch.Error {
			b.buffer.events[i].Object = edit(event)
		}
	}
	b.buffer.events = slices.DeleteFunc(b.buffer.events, func(event Event) bool { return event.Object == nil })
}

// NameOnly returns a cluster-scoped object with nothing but its name and version.
// A Table's row keeps its first cell, which is the name.
func (o *Object) NameOnly() *Object {
	bare := o.withBody(nil)
	bare.UID, bare.Labels, bare.typed = "", nil, false
	if o.typ.Encoding == Protobuf {
		meta := appendField(appendField(nil, metaName, o.Name), metaVersion, o.ResourceVersion)
		bare.body = appendField(nil, objectMeta, meta)
		return bare
	}
	bare.body = appendQuoted([]byte(`{"metadata":{"name":`), o.Name)
	bare.body = append(appendQuoted(append(bare.body, `,"resourceVersion":`...), o.ResourceVersion), "}}"...)
	if o.typ.Shape == Table {
		head := jsonHead(text(member(o.body, "object", "apiVersion")), text(member(o.body, "object", "kind")))
		blanks := strings.Repeat(`,""`, max(0, len(slices.Collect(elements(member(o.body, "cells"))))-1))
		cells := append(appendQuoted([]byte(`{"cells":[`), o.Name), blanks...)
		bare.body = slices.Concat(cells, []byte(`],"object":`), head, bare.body[1:], []byte("}"))
	}
	return bare
}
