package imagearchive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"path"
	"strings"
	"testing"
)

// pack takes names and contents in turn. A content that begins with -> is a link's target.
func pack(files ...string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := 0; i < len(files); i += 2 {
		if target, isLink := strings.CutPrefix(files[i+1], "->"); isLink {
			_ = w.WriteHeader(&tar.Header{Name: files[i], Typeflag: tar.TypeSymlink, Linkname: target})
			continue
		}
		_ = w.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))})
		_, _ = io.WriteString(w, files[i+1])
	}
	_ = w.Close()
	return archive.Bytes()
}

func unpack(archive io.Reader) (listing string) {
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if err != nil {
			return listing
		}
		content, _ := io.ReadAll(r)
		listing += fmt.Sprintf("%s=%s%s\n", path.Clean(header.Name), header.Linkname, content)
	}
}

const (
	two   = `[{"Config": "a", "RepoTags": ["localhost/shared:1"], "Layers": ["l"]}, {"Config": "b", "RepoTags": ["shared:2"], "Layers": ["l"]}]`
	index = `{"schemaVersion": 2, "manifests": [{"digest": "sha256:1", "size": 1, "annotations": {"org.opencontainers.image.ref.name": "shared"}}]}`
)

func TestCopyUnnamed(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(pack("index.json", index))
	_ = zipper.Close()
	for _, c := range []struct {
		archive    []byte
		name, want string
	}{
		{pack("./manifest.json", two, "repositories", "shared", "index.json", index, "a1/layer.tar", "->../b2.tar"), "shared:1", "a1/layer.tar=../b2.tar\n" + `manifest.json=[{"Config":"a","Layers":["l"]}]`},
		{pack("manifest.json", two), "docker.io/library/shared:2", `[{"Config":"b"`},
		{zipped.Bytes(), "", `"digest":"sha256:1","size":1}]`},
		{pack("manifest.json", two), "", "it holds 2 images"},
		{pack("index.json", index), "other", "does not hold the image other"},
		{pack("manifest.json", "->list", "list", two), "", "is not a list of images"},
		{pack("l", "->/etc/shadow"), "", "no part of an image"},
		{pack("a/l", "->../../x"), "", "no part of an image"},
		{pack("here", "->.", "here/l", "->../x"), "", "no part of an image"},
		{pack("manifest.json", strings.Repeat(" ", maxList+1)), "", "more than"},
		{[]byte("text"), "", "not a tar archive"},
	} {
		var out bytes.Buffer
		err := CopyUnnamed(&out, bytes.NewReader(c.archive), c.name)
		got := fmt.Sprint(err)
		if err == nil {
			got = unpack(&out)
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "shared") {
			t.Errorf("got %s\nwant %s, and no name", got, c.want)
		}
	}
}

func FuzzCopyUnnamed(f *testing.F) {
	f.Add(pack("manifest.json", two, "index.json", index), "shared:2")
	f.Fuzz(func(t *testing.T, archive []byte, name string) {
		var out bytes.Buffer
		if CopyUnnamed(&out, bytes.NewReader(archive), name) == nil && !strings.Contains(unpack(&out), "index.json=") {
			t.Error("the copy lacks its own lists")
		}
	})
}
