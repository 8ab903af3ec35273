package wire

import "slices"

// Annotated returns a JSON object with an annotation set. In a Table's row it is set on the row's object, if any.
func (o *Object) Annotated(key, value string) *Object {
	return o.withMetadata(key, value, "", "")
}

// Qualifier tells the objects of one cluster from those of another that have the same names.
type Qualifier struct {
	// Suffix is added to an object's namespace or, if it has none, to its name.
	Suffix            string
	Annotation, Value string
}

// Qualified returns a JSON object, or a Table's row, with its suffix and its annotation. A large one is copied once
// for all who keep the result alive at the same time, so it must always be given an equal Qualifier.
func (o *Object) Qualified(q *Qualifier) *Object {
	return o.shareCopy(&o.qualified, func() *Object {
		namespace, name, field, value := o.Namespace+q.Suffix, o.Name, "namespace", o.Namespace+q.Suffix
		key := namespace + "/" + name
		if o.Namespace == "" {
			key = o.Name + q.Suffix
			namespace, name, field, value = "", key, "name", key
		}
		qualified := o.withMetadata(q.Annotation, q.Value, field, value)
		qualified.Key, qualified.Namespace, qualified.Name = key, namespace, name
		return qualified
	})
}

// withMetadata sets an annotation and, if one is named, replaces a field. It runs for each object that the fleet
// sends, so it copies the body only once.
func (o *Object) withMetadata(annotation, annotationValue, field, fieldValue string) *Object {
	path := []string{"metadata"}
	if o.typ.Shape == Table {
		path = []string{"object", "metadata"}
	}
	meta := member(o.body, path...)
	if meta == nil {
		return o.withBody(o.body)
	}
	at := cap(o.body) - cap(meta)
	added := len(annotation) + len(annotationValue) + len(fieldValue) + len(`,"annotations":{"":""}`)
	out := append(append(make([]byte, 0, len(o.body)+added), o.body[:at]...), '{')
	var annotations []byte
	for key, value := range members(meta) {
		switch name := text(key); {
		case name == "annotations":
			annotations = value
			continue
		case name == field && field != "":
			value = appendQuoted(nil, fieldValue)
		}
		out = append(append(append(append(out, key...), ':'), value...), ',')
	}
	out = append(append(out, `"annotations":`...), withMember(annotations, annotation, appendQuoted(nil, annotationValue))...)
	return o.withBody(append(append(out, '}'), o.body[at+len(meta):]...))
}

// withMember copies an object with a member in last place, and no other of that key. Anything else counts as empty.
func withMember(object []byte, key string, value []byte) []byte {
	out := slices.Grow([]byte("{"), len(object)+len(key)+len(value)+len(`,"":}`))
	for otherKey, other := range members(object) {
		if text(otherKey) != key {
			out = append(append(append(append(out, otherKey...), ':'), other...), ',')
		}
	}
	return append(append(append(appendQuoted(out, key), ':'), value...), '}')
}

// JSONDocument reads the answer to a GET of one object. A Table is to be read as a List instead, which its Type shows.
func JSONDocument(document []byte) (*Object, error) {
	document, err := compactJSON(slices.Clone(document))
	if err != nil {
		return nil, err
	}
	d := Decoder{Encoding: JSON}
	return d.jsonObject(d.typeFor(text(member(document, "apiVersion")), text(member(document, "kind"))), document)
}
