package clustersecret

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// object is a JSON object that is edited as text, so that every byte outside an edit stays as its author wrote it.
// A key that is set and then removed leaves the text exactly as it was. Keys match in any case, as in Argo CD.
type object []byte

// member is where one key and its value are. It starts after the "{" or the value before it.
type member struct {
	key                    string
	start, valueStart, end int
}

var errNotObject = errors.New(`its "config" is not a JSON object, or has a tlsClientConfig that is not`)

// members also returns the position after the "{".
func (o object) members() (members []member, open int, err error) {
	decoder := json.NewDecoder(bytes.NewReader(o))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, 0, errNotObject
	}
	open = int(decoder.InputOffset())
	for start := open; decoder.More(); {
		token, _ := decoder.Token()
		key, isKey := token.(string)
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil || !isKey {
			return nil, 0, errNotObject
		}
		end := int(decoder.InputOffset())
		members = append(members, member{key, start, end - len(value), end})
		start = end
	}
	return members, open, nil
}

// swap gives a key a value, or removes it for nil. It returns the value that the key had, or nil.
func (o *object) swap(key string, value json.RawMessage) (old json.RawMessage, err error) {
	members, open, err := o.members()
	if err != nil {
		return nil, err
	}
	isKey := func(m member) bool { return strings.EqualFold(m.key, key) }
	i := slices.IndexFunc(members, isKey)
	if i < 0 {
		if value != nil {
			added := fmt.Appendf(nil, "%q:%s", key, value)
			if len(members) > 0 {
				added = append(added, ',')
			}
			o.splice(open, open, added)
		}
		return nil, nil
	}
	if slices.ContainsFunc(members[i+1:], isKey) {
		return nil, fmt.Errorf(`its "config" has %s twice`, key)
	}
	m := members[i]
	old = json.RawMessage((*o)[m.valueStart:m.end])
	switch {
	case value != nil:
		o.splice(m.valueStart, m.end, value)
	case i == 0 && len(members) > 1: // the comma that goes with it is the next member's
		o.splice(m.start, m.end+bytes.IndexByte((*o)[m.end:], ',')+1, nil)
	default:
		o.splice(m.start, m.end, nil)
	}
	return old, nil
}

func (o *object) splice(from, to int, text []byte) { *o = slices.Concat((*o)[:from], text, (*o)[to:]) }
