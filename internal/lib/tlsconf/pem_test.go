package tlsconf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

func read(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func write(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "saved.pem")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func verify(files tlsconf.Files) error {
	set, err := tlsconf.Load(tlsconf.Config{Cluster: tlsconf.Port{Files: files}, ServerNames: []string{tlstest.ServerName}})
	if err != nil {
		return err
	}
	return set.VerifySelf()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	files, other := tlstest.NewCA(t).Issue(tlstest.ServerName), read(t, tlstest.NewCA(t).File)
	for name, save := range map[string]func(string) string{
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"CR":               strings.NewReplacer("\n", "\r").Replace,
		"indented":         strings.NewReplacer("\n", "\n  ").Replace,
		"byte-order marks": strings.NewReplacer("-----BEGIN", "\ufeff-----BEGIN").Replace,
		"comments":         strings.NewReplacer("-----BEGIN", "# ours\n-----BEGIN").Replace,
		"no final newline": strings.TrimSpace,
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
	} {
		err := verify(tlsconf.Files{
			CAFile:   write(t, save(other+read(t, files.CAFile))),
			CertFile: write(t, save(read(t, files.CertFile))), KeyFile: write(t, save(read(t, files.KeyFile))),
		})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	files.CAFile, files.CAPath = "", filepath.Dir(files.CAFile) // which also holds a key
	if err := verify(files); err != nil {
		t.Errorf("ca_path: %v", err)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	ca := tlstest.NewCA(t)
	files, root := ca.Issue(tlstest.ServerName), read(t, ca.File)
	for want, bad := range map[string]tlsconf.Files{
		"saved.pem: certificate 1 is damaged": {CAFile: write(t, root[:200]+"\n"+root)},
		"saved.pem: certificate 2 is damaged": {CAFile: write(t, root+root[:200])},
		"key.pem holds no certificate":        {CAFile: files.KeyFile},
		" holds no certificate in PEM":        {CAPath: t.TempDir()},
		"does not match":                      {CertFile: files.CertFile, KeyFile: ca.KeyFile},
		"needs a passphrase":                  {CertFile: files.CertFile, KeyFile: write(t, "-----BEGIN ENCRYPTED PRIVATE KEY-----")},
		"over the limit":                      {CAFile: write(t, strings.Repeat("x", 5<<20))},
	} {
		if err := verify(bad); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzCAFile(f *testing.F) {
	files := tlstest.NewCA(f).Issue(tlstest.ServerName)
	f.Add(read(f, tlstest.NewCA(f).File))
	f.Fuzz(func(t *testing.T, text string) {
		if verify(tlsconf.Files{CAFile: write(t, text), CertFile: files.CertFile, KeyFile: files.KeyFile}) == nil {
			t.Error("a stranger's CA vouched for the certificate")
		}
	})
}
