package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
)

// The scanner finds its way through compact JSON that has passed compactJSON, and copies nothing.

// compactJSON checks a document, and takes out the white space between its tokens.
// It overwrites the document, which is safe because what is written never overtakes what is read.
func compactJSON(document []byte) ([]byte, error) {
	compact := bytes.NewBuffer(document[:0:len(document)])
	if err := json.Compact(compact, document); err != nil {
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

// jsonSplitter finds the end of a value that has not been checked. It remembers
// how far it has looked, so that a large one that comes in pieces is read once.
type jsonSplitter struct {
	at, depth int
	inString  bool
}

// end returns the length of the value at the front of data, if data has all of it.
func (s *jsonSplitter) end(data []byte) (length int, found bool) {
	for ; s.at < len(data); s.at++ {
		switch c := data[s.at]; {
		case s.inString && c == '\\':
			s.at++
		case c == '"':
			s.inString = !s.inString
			if !s.inString && s.depth == 0 {
				return s.at + 1, true
			}
		case s.inString:
		case c == '{' || c == '[':
			s.depth++
		case s.depth == 0 && (c == ',' || c == '}' || c == ']'): // after a number or a word
			return s.at, true
		case c == '}' || c == ']':
			s.depth--
			if s.depth == 0 {
				return s.at + 1, true
			}
		}
	}
	return 0, false
}
