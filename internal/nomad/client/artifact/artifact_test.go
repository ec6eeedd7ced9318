package artifact_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/jobspec"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fetcher(t testing.TB) artifact.Fetcher {
	dir := allocdir.Task{Alloc: allocdir.Dir(filepath.Join(t.TempDir(), "alloc")), Name: "app", UID: -1, GID: -1}
	must(t, dir.Alloc.Build())
	must(t, dir.Build())
	return artifact.Fetcher{Dir: dir, Settings: artifact.Settings{Limits: artifact.Limits{Download: 1 << 20, Unpacked: 1 << 20, Files: 10}}}
}

func serve(t testing.TB, body []byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
	t.Cleanup(server.Close)
	return server.URL
}

func fetch(t testing.TB, f artifact.Fetcher, block api.TaskArtifact) error {
	block.Canonicalize()
	a, err := jobspec.ReadArtifact(&block, func(text string) string { return text })
	must(t, err)
	return f.Fetch(t.Context(), a)
}

// tree words what is in the task's local directory.
func tree(t testing.TB, f artifact.Fetcher) string {
	var words []string
	local := f.Dir.Alloc.Path("app/local")
	must(t, filepath.WalkDir(local, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); !entry.IsDir() {
			content, _ := os.ReadFile(path)
			words = append(words, fmt.Sprintf("%s %v %s", path[len(local)+1:], info.Mode(), content))
		}
		return err
	}))
	return strings.Join(words, ", ")
}

// tarOf makes an archive whose regular files hold "x".
func tarOf(headers ...tar.Header) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range headers {
		if header.Typeflag == 0 {
			header.Size = 1
		}
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write([]byte("x")[:header.Size])
	}
	_ = archive.Close()
	return out.Bytes()
}

func gzipped(content []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(content)
	_ = w.Close()
	return out.Bytes()
}

func link(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func TestEachKindOfFile(t *testing.T) {
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	member, _ := archive.Create("bin/tool")
	_, _ = member.Write([]byte("x"))
	must(t, archive.Close())
	bundle := gzipped(tarOf(tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "bin/tool", Mode: 0o4777}, link("lib/tool", "../bin/tool"),
		tar.Header{Name: "copy", Typeflag: tar.TypeLink, Linkname: "bin/tool"}))
	for path, tc := range map[string]struct {
		body []byte
		want string
	}{
		fmt.Sprintf("/plain?checksum=sha256:%x", sha256.Sum256([]byte("x"))): {[]byte("x"), "plain -rw-r--r-- x"},
		"/one.gz":                 {gzipped([]byte("x")), "one -rw-r--r-- x"},
		"/kept.zip?archive=false": {[]byte("x"), "kept.zip -rw-r--r-- x"},
		"/download?archive=zip":   {zipped.Bytes(), "bin/tool -rw-r--r-- x"},
		"/bundle.tar.gz":          {bundle, "bin/tool -rwxr-xr-x x, copy -rwxr-xr-x x, lib/tool Lrwxrwxrwx x"},
	} {
		f := fetcher(t)
		for range 2 { // as after an attempt that was cut short
			must(t, fetch(t, f, api.TaskArtifact{GetterSource: new(serve(t, tc.body) + path)}))
		}
		if got := tree(t, f); got != tc.want {
			t.Errorf("%s gave %q, want %q", path, got, tc.want)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	many := make([]tar.Header, 11)
	for i := range many {
		many[i].Name = fmt.Sprint(i)
	}
	var crowded bytes.Buffer
	archive := zip.NewWriter(&crowded)
	for range 8000 {
		_, _ = archive.CreateRaw(&zip.FileHeader{Name: "a"})
	}
	must(t, archive.Close())
	for _, tc := range []struct {
		path string
		body []byte
		want string
	}{
		{"/a.zip", crowded.Bytes(), "its index is larger than that of 10 files"},
		{"/a?checksum=md5:" + strings.Repeat("0", 32), []byte("x"), "checksum is 9dd4e461"},
		{"/a", make([]byte, 2<<20), "larger than"},
		{"/a.gz", gzipped(make([]byte, 2<<20)), "unpacks to more than"},
		{"/a.tar", tarOf(many...), "more than 10 files"},
		{"/a.tar", tarOf(tar.Header{Name: "../secrets/key"}), "outside the destination"},
		{"/a.tar", tarOf(tar.Header{Name: "/../secrets/key"}), "outside the destination"},
		{"/a.tar", tarOf(tar.Header{Name: strings.Repeat("d/", 11) + "a"}), "more than 10 files"},
		{"/a.tar", tarOf(link("up", "../secrets")), "outside the destination"},
		{"/a.tar", tarOf(link("up", "/etc")), "outside the destination"},
		{"/a.tar", tarOf(link("here", "."), link("here/up", "..")), "in the way"},
		{"/a.tar", tarOf(tar.Header{Name: "planted/key"}), "in the way"},
		{"/a.tar", tarOf(tar.Header{Name: "copy", Typeflag: tar.TypeLink, Linkname: "planted/key"}), "not to a file in the destination"},
		{"/a.tar", tarOf(tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}), "a pipe"},
		{"/a.zip", []byte("x"), "not a valid zip"},
	} {
		f := fetcher(t)
		key := f.Dir.Alloc.Path("app/secrets/key")
		must(t, os.WriteFile(key, []byte("secret"), 0o600))
		must(t, os.Symlink("../secrets", f.Dir.Alloc.Path("app/local/planted")))
		err := fetch(t, f, api.TaskArtifact{GetterSource: new(serve(t, tc.body) + tc.path)})
		if kept, _ := os.ReadFile(key); err == nil || !strings.Contains(err.Error(), tc.want) || string(kept) != "secret" {
			t.Errorf("want %q, got %v; the secret holds %q", tc.want, err, kept)
		}
	}
}

func TestCredentialsGoNowhereElse(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "got:", r.Header.Get("X-Key"), r.Referer())
	}))
	named := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") == "s3cret" && r.URL.RawQuery == "sign=s3cret%2f" {
			http.Redirect(w, r, other.URL, http.StatusFound)
		}
	}))
	defer named.Close()
	f := fetcher(t)
	block := api.TaskArtifact{GetterSource: new(named.URL + "/a?sign=s3cret%2f&archive=false"), GetterHeaders: map[string]string{"X-Key": "s3cret"}}
	if must(t, fetch(t, f, block)); tree(t, f) != "a -rw-r--r-- got:" {
		t.Errorf("the other host answered %q", tree(t, f))
	}
	other.Close()
	if err := fetch(t, f, block); err == nil || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("the error is %v", err)
	}
}

func TestAnAbsoluteEntryStartsFromTheDestination(t *testing.T) {
	archive := tarOf(tar.Header{Name: "/etc/a", Mode: 0o644}, tar.Header{Name: "/etc/b", Typeflag: tar.TypeLink, Linkname: "/etc/a"})
	wantFetched(t, fetcher(t), serve(t, archive)+"/a.tar", "etc/a -rw-r--r-- x, etc/b -rw-r--r-- x")
}

func TestABooleanArchiveOptionKeepsTheFile(t *testing.T) {
	for _, value := range []string{"false", "0", "true"} {
		wantFetched(t, fetcher(t), serve(t, []byte("x"))+"/a.zip?archive="+value, "a.zip -rw-r--r-- x")
	}
}

func TestTheHostHeaderIsSent(t *testing.T) {
	server := listen(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) })
	f := fetcher(t)
	must(t, fetch(t, f, api.TaskArtifact{GetterSource: new(server + "/a"), GetterHeaders: map[string]string{"host": "files.example"}}))
	if got := tree(t, f); got != "a -rw-r--r-- files.example" {
		t.Errorf("the server answered %q", got)
	}
}
