package migrate

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/nomad/client/allocdir"
)

const plenty = 1 << 30

var tasks = []string{"main"}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// oldDisk returns a directory with one of each kind of entry, and a sibling that is not there yet.
func oldDisk(t testing.TB, large int) (from, to allocdir.Dir) {
	base := t.TempDir()
	from, to = allocdir.Dir(filepath.Join(base, "old")), allocdir.Dir(filepath.Join(base, "new"))
	for _, dir := range []string{"alloc/data/empty-dir", "alloc/logs", "main/local/deep/er", "main/secrets", "dropped/local"} {
		must(t, os.MkdirAll(from.Path(dir), 0o750))
	}
	for name, size := range map[string]int{
		"alloc/data/empty": 0, "alloc/data/large": large, "alloc/data/not-utf8-\xff": 1, "main/local/deep/er/" + strings.Repeat("n", 200): 2,
		"alloc/logs/log": 3, "main/secrets/key": 4, "dropped/local/file": 5,
	} {
		must(t, os.WriteFile(from.Path(name), bytes.Repeat([]byte{'x'}, size), 0o640))
	}
	must(t, os.Link(from.Path("alloc/data/large"), from.Path("main/local/same")))
	must(t, os.Symlink(base, from.Path("alloc/data/out")))
	must(t, syscall.Mkfifo(from.Path("alloc/data/pipe"), 0o600))
	if os.Geteuid() == 0 {
		must(t, os.Chown(from.Path("alloc/data/large"), 1234, 5678))
		must(t, os.Lchown(from.Path("alloc/data/out"), 12, 34))
	}
	must(t, os.Chmod(from.Path("main/local/deep"), fs.ModeSetgid|0o711))
	return from, to
}

// describe lists what a migration must keep.
func describe(t testing.TB, dir allocdir.Dir) (lines []string) {
	for _, top := range allocdir.EphemeralDisk(tasks) {
		must(t, filepath.Walk(dir.Path(top), func(name string, info fs.FileInfo, err error) error {
			if err != nil || info.Mode().Type() == fs.ModeNamedPipe {
				return err
			}
			stat := info.Sys().(*syscall.Stat_t)
			line := fmt.Sprint(strings.TrimPrefix(name, string(dir)), info.Mode(), stat.Uid, stat.Gid)
			if target, err := os.Readlink(name); err == nil {
				line += target
			} else {
				content, _ := os.ReadFile(name)
				line += fmt.Sprint(info.ModTime(), len(content), bytes.Count(content, []byte{'x'}))
			}
			lines = append(lines, line)
			return nil
		}))
	}
	return lines
}

func sent(t testing.TB, from allocdir.Dir) []byte {
	var stream bytes.Buffer
	must(t, Send(&stream, from, []string{"dropped", "main"}))
	return stream.Bytes()
}

func TestTheDiskArrivesAsItWas(t *testing.T) {
	for name, move := range map[string]func(from, to allocdir.Dir) error{
		"between nodes": func(from, to allocdir.Dir) error { return Receive(bytes.NewReader(sent(t, from)), to, tasks, plenty) },
		"on one node":   func(from, to allocdir.Dir) error { return Link(t.Context(), from, to, tasks) },
	} {
		from, to := oldDisk(t, 3<<20)
		want := describe(t, from)
		must(t, move(from, to))
		must(t, Delete(from, tasks))
		if got := describe(t, to); !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
		for _, absent := range []string{to.Path("alloc/logs"), to.Path("main/secrets"), to.Path("dropped"), from.Path("alloc/data"), incoming(to)} {
			if _, err := os.Lstat(absent); err == nil {
				t.Errorf("%s: %s is there", name, absent)
			}
		}
		large, _ := os.Stat(to.Path("alloc/data/large"))
		if same, _ := os.Stat(to.Path("main/local/same")); !os.SameFile(large, same) {
			t.Errorf("%s: a hard link became a copy", name)
		}
	}
}

func wantNothing(t *testing.T, what string, err error, to allocdir.Dir) {
	t.Helper()
	if _, absent := os.Lstat(incoming(to)); err == nil || Arrived(to) || absent == nil {
		t.Fatalf("%s: the error is %v, the directory is there: %v, the partial one: %v", what, err, Arrived(to), absent == nil)
	}
}

func TestHalfADiskNeverArrives(t *testing.T) {
	from, to := oldDisk(t, 2000)
	stream := sent(t, from)
	for cut := len(stream) - 256; cut >= 0; cut -= 256 { // every second cut is between two blocks
		wantNothing(t, fmt.Sprint("cut at ", cut), Receive(bytes.NewReader(stream[:cut]), to, tasks, plenty), to)
	}
	wantNothing(t, "too little room", Receive(bytes.NewReader(stream), to, tasks, 1999), to)
}

func archiveOf(t testing.TB, entries ...tar.Header) []byte {
	stream := bytes.NewBufferString("{}\n")
	archive := tar.NewWriter(stream)
	for _, h := range slices.Concat([]tar.Header{{Name: "alloc/data", Typeflag: tar.TypeDir, Mode: 0o700}}, entries, []tar.Header{{Name: endName}}) {
		must(t, archive.WriteHeader(&h))
		_, err := archive.Write(make([]byte, h.Size))
		must(t, err)
	}
	return stream.Bytes()
}

func TestAnArchiveStaysInTheDisk(t *testing.T) {
	from, to := oldDisk(t, 1)
	for name, entries := range map[string][]tar.Header{
		"dots":                {{Name: "alloc/data/../../../escaped"}},
		"an absolute name":    {{Name: from.Path("escaped")}},
		"secrets":             {{Name: "main/secrets", Typeflag: tar.TypeDir}},
		"local as a link":     {{Name: "main/local", Typeflag: tar.TypeSymlink, Linkname: string(from)}},
		"through a link":      {{Name: "alloc/data/l", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "alloc/data/l/escaped"}},
		"over a link":         {{Name: "alloc/data/l", Typeflag: tar.TypeSymlink, Linkname: from.Path("escaped")}, {Name: "alloc/data/l"}},
		"a hard link outside": {{Name: "alloc/data/l", Typeflag: tar.TypeLink, Linkname: "../old/main/secrets/key"}},
		"a device":            {{Name: "alloc/data/d", Typeflag: tar.TypeBlock}},
		"more than announced": {{Name: "alloc/data/f", Size: 1}},
	} {
		wantNothing(t, name, Receive(bytes.NewReader(archiveOf(t, entries...)), to, tasks, plenty), to)
	}
	must(t, Receive(bytes.NewReader(archiveOf(t, tar.Header{Name: "alloc/data/f"})), to, tasks, plenty))
}

func FuzzReceive(f *testing.F) {
	from, _ := oldDisk(f, 10)
	f.Add(sent(f, from))
	f.Fuzz(func(t *testing.T, stream []byte) {
		base := t.TempDir()
		to := allocdir.Dir(filepath.Join(base, "new"))
		err := Receive(bytes.NewReader(stream), to, tasks, 1<<20)
		if entries, _ := os.ReadDir(base); len(entries) > 1 || (len(entries) == 1) != (err == nil) {
			t.Errorf("after %v there is %v", err, entries)
		}
		must(t, allocdir.RemoveAll(string(to)))
	})
}
