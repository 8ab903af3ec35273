package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
)

// jsonHeader is the members of a list that make its Type.
type jsonHeader struct {
	apiVersion, listKind string
	// itemKind is that of the first item, if it has one.
	itemKind                       string
	columns                        []byte
	unstructured, hasItems, isRows bool
}

func (h *jsonHeader) typ() *Type {
	t := newType(JSON, h.apiVersion, strings.TrimSuffix(h.listKind, "List"))
	switch {
	case h.isRows:
		t.Shape = Table
	case h.itemKind != "":
		t = newType(JSON, h.apiVersion, h.itemKind)
	}
	if h.apiVersion == "" && h.listKind == "" {
		t.Kind = "" // there is more to come
	}
	t.listKind, t.columns, t.unstructured = h.listKind, h.columns, h.unstructured
	t.typedItems = h.itemKind != "" || t.Shape == Metadata
	return t
}

func (r *ListReader) readJSON(emit func(*Object) error) error {
	var header jsonHeader
	err := r.eachJSON('{', '}', func(first bool) error {
		key, err := r.memberKey()
		if err != nil {
			return err
		}
		header.unstructured = header.unstructured || first && text(key) == "apiVersion"
		return r.readMember(text(key), &header, emit)
	})
	if err != nil {
		return err
	}
	// Without the first two, any other document with status 200 would pass for an empty list.
	if _, err := r.frames.peekJSON(); header.listKind == "" || !header.hasItems || err == nil {
		return errNotAList
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	if r.Type == nil {
		r.Type = new(Type)
	}
	*r.Type = *header.typ()
	return nil
}

func (r *ListReader) readMember(key string, header *jsonHeader, emit func(*Object) error) error {
	isItems := key == "items" || key == "rows"
	if next, _ := r.frames.peekJSON(); isItems && next == '[' && !header.hasItems {
		header.hasItems, header.isRows = true, key == "rows"
		return r.readItems(header, emit)
	}
	value, err := r.checkedJSON()
	switch {
	case err != nil:
		return err
	case isItems && (header.hasItems || string(value) != "null"):
		return errNotAList
	case isItems:
		header.hasItems = true
	case key == "apiVersion":
		header.apiVersion = text(value)
	case key == "kind":
		header.listKind = text(value)
	case key == "metadata":
		r.ResourceVersion, r.Continue = text(member(value, "resourceVersion")), text(member(value, "continue"))
	case key == "columnDefinitions":
		header.columns = bytes.Clone(value)
	}
	return nil
}

func (r *ListReader) readItems(header *jsonHeader, emit func(*Object) error) error {
	return r.eachJSON('[', ']', func(first bool) error {
		item, err := r.checkedJSON()
		if err != nil {
			return err
		}
		if first {
			header.itemKind = text(member(item, "kind"))
			r.Type = header.typ()
		}
		o, err := r.decoder.jsonObject(r.Type, item)
		if err != nil {
			return err
		}
		return emit(o)
	})
}

// memberKey returns a copy of the next key, still quoted, and takes its colon.
func (r *ListReader) memberKey() ([]byte, error) {
	key, err := r.checkedJSON()
	if err != nil {
		return nil, err
	}
	key = bytes.Clone(key)
	return key, r.expectJSON(':')
}

// checkedJSON returns the next value, compact. It is a piece of the frames.
func (r *ListReader) checkedJSON() ([]byte, error) {
	value, err := r.frames.takeJSON()
	if err != nil {
		return nil, err
	}
	return compactJSON(value)
}

func (r *ListReader) expectJSON(wanted byte) error {
	next, err := r.frames.peekJSON()
	if err == nil && next != wanted {
		return errNotAList
	}
	if err == nil {
		_, err = r.frames.take(1)
	}
	return err
}

// eachJSON calls read for each member of an object, or element of an array.
func (r *ListReader) eachJSON(opening, closing byte, read func(first bool) error) error {
	err := r.expectJSON(opening)
	for first := true; err == nil; first = false {
		if next, _ := r.frames.peekJSON(); next == closing {
			return r.expectJSON(closing)
		}
		if !first {
			err = r.expectJSON(',')
		}
		if err == nil {
			err = read(first)
		}
	}
	return err
}
