package token

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAnIDStaysDeniedUntilTheKeyringIsOpenedAgain(t *testing.T) {
	r := newRig(t)
	bearer, id := r.issue()
	for _, content := range []string{id, "", "# being written\n"} {
		if err := r.rewrite(r.files.DenyList, content); err != nil {
			t.Fatal(err)
		}
		r.expect(bearer, "deny list")
	}
	var err error
	if r.Keyring, err = Open(r.files); err != nil {
		t.Fatal(err)
	}
	r.expect(bearer, "")
}

func TestARemovedDenyListIsAnErrorThatRevivesNoToken(t *testing.T) {
	r := newRig(t)
	bearer, id := r.issue()
	if err := r.rewrite(r.files.DenyList, id); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(r.files.DenyList); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Reload(); err == nil {
		t.Error("the loss of the file is not reported")
	}
	r.expect(bearer, "deny list")
}

func TestFilesAreReadHoweverTheyWereSaved(t *testing.T) {
	endedBy := func(end string) func(string) (string, error) {
		return func(text string) (string, error) { return strings.ReplaceAll(text, "\n", end), nil }
	}
	for name, save := range map[string]func(string) (string, error){
		"CR": endedBy("\r"), "CRLF": endedBy("\r\n"), "NEL": endedBy("\u0085"), "line separator": endedBy("\u2028"),
		"UTF-8 with a mark": unicode.UTF8BOM.NewEncoder().String,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			revoked, id := r.issue()
			kept, _ := r.issue()
			for path, entry := range map[string]string{r.files.DenyList: id + " # leaked\n", r.files.Keys[0]: r.key} {
				content, err := save("# kept by Zoë\n" + entry)
				if err != nil {
					t.Fatal(err)
				}
				if err := r.rewrite(path, content); err != nil {
					t.Fatal(err)
				}
			}
			r.expect(revoked, "deny list")
			r.expect(kept, "")
		})
	}
}

func TestARulerInAKeyFileIsNoKey(t *testing.T) {
	r := newRig(t)
	err := r.rewrite(r.files.Keys[0], r.key+strings.Repeat("-", 40)+"\n")
	if err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v, want an error that names the line", err)
	}
}

func TestDenyAddsALineToAListThatEndsInAComment(t *testing.T) {
	r := newRig(t)
	bearer, id := r.issue()
	r.write(r.files.DenyList, "# none yet")
	if err := Deny(r.files.DenyList, id); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Reload(); err != nil {
		t.Fatal(err)
	}
	r.expect(bearer, "deny list")
}
