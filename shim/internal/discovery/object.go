package discovery

import (
	"encoding/json"
	"fmt"
)

// object is a JSON object whose members stay as they came, so that unknown ones survive an edit.
type object map[string]json.RawMessage

// member returns the zero value for a member that is absent or of another type.
func member[T any](o object, name string) T {
	var value T
	_ = json.Unmarshal(o[name], &value)
	return value
}

func setMember[T any](o object, name string, value T) {
	o[name], _ = json.Marshal(value) // strings and decoded JSON always encode
}

// verdict is what an edit did to an object.
type verdict int

const (
	kept verdict = iota
	edited
	emptied // the edit took the last element of its list
	dropped
)

// editList applies an edit to each element of a list member, and removes those that are emptied or dropped.
func editList(o object, name string, edit func(object) (verdict, error)) (verdict, error) {
	var elements []object
	if raw, ok := o[name]; ok {
		if err := json.Unmarshal(raw, &elements); err != nil {
			return kept, fmt.Errorf("discovery's %q is not a list of objects: %w", name, err)
		}
	}
	result, remaining := kept, []object{}
	for _, element := range elements {
		v, err := edit(element)
		if err != nil {
			return kept, err
		}
		if v != kept {
			result = edited
		}
		if v == kept || v == edited {
			remaining = append(remaining, element)
		}
	}
	if result == kept {
		return kept, nil
	}
	setMember(o, name, remaining)
	if len(remaining) == 0 {
		return emptied, nil
	}
	return edited, nil
}
