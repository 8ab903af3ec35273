package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
)

// The scanner finds its way through compact JSON that has passed compactJSON, and copies nothing.

// compactJSON checks a document, and takes out the white space between its tokens.
func compactJSON(document []byte) ([]byte, error) {
	var compact bytes.Buffer
	compact.Grow(len(document))
	if err := json.Compact(&compact, document); err != nil {
		// The error's own text quotes the input, which may be a Secret.
		return nil, fmt.Errorf("%w: not JSON", ErrMalformed)
	}
	return compact.Bytes(), nil
}

// valueLength measures the value at the front of b.
func valueLength(b []byte) int {
	depth := 0
	for i := 0; i < len(b); i++ {
		switch b[i] {
		case '"':
			i += stringLength(b[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return i
			}
			depth--
		case ',', ':':
			if depth == 0 {
				return i
			}
		}
	}
	return len(b)
}

func stringLength(b []byte) int {
	for end := 1; ; end++ {
		end += bytes.IndexByte(b[end:], '"')
		backslashes := 0
		for b[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end + 1
		}
	}
}

// values yields what stands between the brackets of an array, or the keys and values of an object in turn.
func values(container []byte, opening byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(container) == 0 || container[0] != opening {
			return
		}
		for rest := container[1:]; len(rest) > 1; {
			length := valueLength(rest)
			if !yield(rest[:length]) {
				return
			}
			rest = rest[length+1:]
		}
	}
}

func elements(array []byte) iter.Seq[[]byte] { return values(array, '[') }

// members yields an object's keys, still quoted, and values. Anything but an object has none.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		for value := range values(object, '{') {
			if key == nil {
				key = value
				continue
			}
			if !yield(key, value) {
				return
			}
			key = nil
		}
	}
}

// member follows a path of keys, and returns nil if it leads nowhere.
func member(object []byte, path ...string) []byte {
	if len(path) == 0 {
		return object
	}
	for key, value := range members(object) {
		if string(key[1:len(key)-1]) == path[0] {
			return member(value, path[1:]...)
		}
	}
	return nil
}

// text returns a string's value, and "" for anything else.
func text(value []byte) string {
	if len(value) == 0 || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	var unescaped string
	_ = json.Unmarshal(value, &unescaped) // a valid string always decodes
	return unescaped
}

func appendQuoted(dst []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always encodes
	return append(dst, quoted...)
}

// jsonSplitter is a bufio.SplitFunc for a stream of JSON objects. It remembers
// how far it has looked, so that a large event that comes in pieces is read once.
type jsonSplitter struct {
	at, depth int
	inString  bool
}

func (s *jsonSplitter) split(data []byte, _ bool) (advance int, frame []byte, err error) {
	for ; s.at < len(data); s.at++ {
		switch c := data[s.at]; {
		case s.inString && c == '\\':
			s.at++
		case s.inString:
			s.inString = c != '"'
		case c == '{':
			s.depth++
		case s.depth == 0 && c > ' ':
			return 0, nil, fmt.Errorf("%w: a watch event is not a JSON object", ErrMalformed)
		case c == '"':
			s.inString = true
		case c == '}':
			if s.depth--; s.depth == 0 {
				advance, s.at = s.at+1, 0
				return advance, data[:advance], nil
			}
		}
	}
	if s.depth == 0 {
		s.at = 0
		return len(data), nil, nil
	}
	return 0, nil, nil
}
