package token

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"
)

// rememberedTokens bounds the signatures that need no second check.
const rememberedTokens = 4096

var (
	// A key has no spaces, so a PEM file's well-known first line is never taken for one.
	keyPattern = regexp.MustCompile(`^[!-~]{32,}$`)
	idPattern  = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d}$`, 2*idBytes))
	// rulerPattern is a line such as "-----", with which anybody could sign if it were taken for a key.
	rulerPattern = regexp.MustCompile(`^[[:punct:]]+$`)
	// lineEnd is whatever an editor may show as one. A comment would hide the lines after any that we missed.
	lineEnd = regexp.MustCompile(`\r\n|[\n\r\v\f\x{85}\x{2028}\x{2029}]`)
)

// NewKey returns the content of a key file with one random key.
func NewKey() []byte { return []byte(randomHex(32) + "\n") }

// Files says where a keyring is kept. Each file has one entry a line; "#" begins a comment.
type Files struct {
	// Keys hold signing keys. The first key of the first file signs, and all verify.
	Keys []string
	// DenyList holds the IDs of revoked tokens. It is optional.
	DenyList string
	// OwnDenyList is a second one, which need not exist until a token is revoked.
	OwnDenyList string
}

// Keyring issues and verifies tokens. It is safe for concurrent use.
type Keyring struct {
	files   Files
	current atomic.Pointer[trust]

	reloading sync.Mutex
	lastGood  [][][]byte // the keys of each file
}

// trust is replaced as a whole, so that a removed key takes its verified tokens with it.
type trust struct {
	keys     [][]byte
	denied   sets.Set[string]
	verified *lru.Cache[string, Grant]
}

// Open reads a keyring.
func Open(files Files) (*Keyring, error) {
	if len(files.Keys) == 0 {
		return nil, errors.New("no token signing key file")
	}
	k := &Keyring{files: files, lastGood: make([][][]byte, len(files.Keys))}
	k.current.Store(&trust{})
	if _, err := k.Reload(); err != nil {
		return nil, err
	}
	return k, nil
}

// Reload reads the files again. One that is broken keeps its last good content, and the others still count.
// An ID that was once denied stays so: nothing tells a shorter list from one that is being written.
func (k *Keyring) Reload() (changed bool, err error) {
	k.reloading.Lock()
	defer k.reloading.Unlock()
	var errs []error
	for i, path := range k.files.Keys {
		keys, err := readKeys(path)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		k.lastGood[i] = keys
	}
	old := k.current.Load()
	denied, err := readDenyList(k.files.DenyList)
	own, ownErr := readDenyList(k.files.OwnDenyList)
	if errors.Is(ownErr, fs.ErrNotExist) {
		ownErr = nil
	}
	denied, errs = denied.Union(own).Union(old.denied), append(errs, err, ownErr)
	keys := slices.Concat(k.lastGood...)
	if changed = !slices.EqualFunc(keys, old.keys, bytes.Equal) || !denied.Equal(old.denied); changed {
		verified, _ := lru.New[string, Grant](rememberedTokens) // fails only for a size below 1
		k.current.Store(&trust{keys: keys, denied: denied, verified: verified})
	}
	return changed, errors.Join(errs...)
}

func readKeys(path string) ([][]byte, error) {
	const cure = "make one with `openssl rand -hex 32`"
	content, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("token signing key: %w", err)
	}
	var keys [][]byte
	for number, key := range entries(content) {
		if !keyPattern.MatchString(key) {
			return nil, fmt.Errorf("token signing key %s, line %d: a key is 32 or more printable characters with no space; %s", path, number, cure)
		}
		if rulerPattern.MatchString(key) {
			return nil, fmt.Errorf("token signing key %s, line %d: a key has letters or digits; "+
				"begin a comment with #", path, number)
		}
		keys = append(keys, []byte(key))
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("token signing key %s holds no key; %s", path, cure)
	}
	return keys, nil
}

// readDenyList returns the IDs that it could read, even with an error: a typo must not spare the other lines.
func readDenyList(path string) (sets.Set[string], error) {
	denied := sets.New[string]()
	if path == "" {
		return denied, nil
	}
	content, err := readText(path)
	if err != nil {
		return denied, fmt.Errorf("token deny list: %w", err)
	}
	for number, id := range entries(content) {
		if id = strings.ToLower(id); idPattern.MatchString(id) {
			denied.Insert(id)
		} else if err == nil {
			// The line may be a whole token, so it is not quoted.
			err = fmt.Errorf("token deny list %s, line %d: not a token ID, which is %d hexadecimal digits", path, number, 2*idBytes)
		}
	}
	return denied, err
}

// Deny adds IDs to a deny list, which it creates if need be. It only appends, so two at once lose nothing.
func Deny(path string, ids ...string) error {
	for _, id := range ids {
		if !idPattern.MatchString(strings.ToLower(id)) {
			// It may be a whole token, so it is not quoted.
			return fmt.Errorf("a token's ID is %d hexadecimal digits; `watchproxy status tokens` shows those in use", 2*idBytes)
		}
	}
	old, _ := os.ReadFile(path) // opening it reports any error
	if bytes.IndexByte(old, 0) >= 0 {
		return fmt.Errorf("token deny list %s is not UTF-8; add the ID with an editor", path)
	}
	lines := strings.Join(ids, "\n") + "\n"
	if len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
		lines = "\n" + lines
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(lines)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("token deny list: %w; add the ID where that file comes from, such as the chart's issuedTokens.denyList", err)
	}
	return nil
}

// readText reads UTF-8, or what a byte order mark names: Windows PowerShell's ">" writes UTF-16.
func readText(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(content))
	return text, err
}

// entries yields the lines that hold something, with their numbers and without comments.
func entries(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range lineEnd.Split(content, -1) {
			entry, _, _ := strings.Cut(" "+strings.ReplaceAll(line, "\t", " "), " #")
			if entry = strings.TrimSpace(entry); entry != "" && !yield(i+1, entry) {
				return
			}
		}
	}
}
