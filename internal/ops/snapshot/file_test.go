package snapshot

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"golang.org/x/text/encoding/unicode"

	"muster/internal/store"
)

func writeFile(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "keys.txt")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// encrypted returns the snapshot of an empty state, as Save writes it for the keys.
func encrypted(t *testing.T, keys ...string) []byte {
	recipients, badKey := Recipients(keys)
	file, badFile := os.Create(filepath.Join(t.TempDir(), "backup"))
	var archive bytes.Buffer
	if err := errors.Join(badKey, badFile, Write(&archive, store.New().Snapshot(), 1)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := Save(file, &archive, recipients); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(file.Name())
	return saved
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key, _ := age.GenerateX25519Identity()
	other, _ := age.GenerateX25519Identity()
	saved := encrypted(t, other.Recipient().String(), key.Recipient().String())
	for name, form := range map[string]func(string) string{
		"CRLF and a BOM": func(k string) string { return "\ufeff# mine\r\n" + k + "\r\n" },
		"blanks":         func(k string) string { return "\n \t" + k + " # mine\n \n" },
		"upper case":     strings.ToUpper,
		"lower case":     strings.ToLower,
		"UTF-16": func(k string) string {
			text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(k + "\r\n")
			return text
		},
	} {
		if _, _, err := decryptAndRead(bytes.NewReader(saved), writeFile(t, form(key.String()))); err != nil {
			t.Errorf("an identity with %s: %v", name, err)
		}
		if got, err := Recipients(nil, writeFile(t, form(key.Recipient().String()))); len(got) != 1 {
			t.Errorf("a recipient with %s: %v, %v", name, got, err)
		}
	}
}

func TestBadRecipientsAreRefusedAndNotQuoted(t *testing.T) {
	key, _ := age.GenerateX25519Identity()
	hybrid, _ := age.GenerateHybridIdentity()
	public := key.Recipient().String()
	for text, want := range map[string]string{
		"# none\n":                                   "holds no key",
		public + "\n" + key.String():                 "keys.txt:2: this is a private key",
		public[:len(public)-1]:                       "keys.txt:1: expected one whole public key",
		public + "\n" + hybrid.Recipient().String():  "post-quantum",
		strings.Repeat(public+"\n", maxRecipients+1): "the limit is 256",
		strings.Repeat("#", maxKeyFile+1):            "larger than",
	} {
		_, err := Recipients(nil, writeFile(t, text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key.String()) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
	if _, err := Recipients([]string{""}); err == nil {
		t.Error("an empty recipient was taken for none")
	}
}

func TestSeed(t *testing.T) {
	key, _ := age.GenerateX25519Identity()
	other, _ := age.GenerateX25519Identity()
	saved := encrypted(t, key.Recipient().String())
	identity := writeFile(t, key.String())
	dir := filepath.Join(t.TempDir(), "data")
	refused := func(file []byte, identityFile, want string) {
		t.Helper()
		if _, err := Seed(dir, bytes.NewReader(file), identityFile); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused(saved, "", "is encrypted")
	refused(saved, writeFile(t, other.String()), "not encrypted to any key")
	refused(saved, key.String(), "in place of a file's name")
	for length := 0; length < len(saved); length += 37 {
		refused(saved[:length], identity, "")
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("a refused file made the data directory")
	}

	var armored bytes.Buffer
	w := armor.NewWriter(&armored)
	_, _ = io.Copy(w, bytes.NewReader(saved))
	_ = w.Close()
	if _, err := Seed(dir, &armored, identity); err != nil {
		t.Fatal(err)
	}
	refused(saved, identity, "already holds a server's state")
}

func FuzzReadKeys(f *testing.F) {
	key, _ := age.GenerateX25519Identity()
	f.Add("# a comment\r\n" + key.String())
	f.Fuzz(func(t *testing.T, text string) {
		if keys, err := readKeys(writeFile(t, text), parseIdentity); (len(keys) == 0) == (err == nil) {
			t.Fatalf("%d keys with the error %v", len(keys), err)
		}
	})
}
