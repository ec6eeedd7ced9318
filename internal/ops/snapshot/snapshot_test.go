package snapshot

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"strings"
	"testing"

	"muster/internal/api/route/routetest"
	"muster/internal/consul/kv"
	"muster/internal/store"
)

const root = routetest.Root

// tamper edits the tar inside an archive.
func tamper(archive, from, to string) string {
	zip, _ := gzip.NewReader(strings.NewReader(archive))
	plain, _ := io.ReadAll(zip)
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(bytes.Replace(plain, []byte(from), []byte(to), 1))
	_ = w.Close()
	return out.String()
}

func TestSaveAndRestore(t *testing.T) {
	s, restores := routetest.New(t), make(chan struct{}, 10)
	s.Serve(slices.Concat(Routes(s.Cluster, func() { restores <- struct{}{} }), kv.Routes(kv.Config{MaxValueSize: 100})))
	s.Do(root, "PUT", "/v1/kv/era", "before").Want(200)
	saved := s.Do(root, "GET", "/v1/snapshot", nil).Want(200).Body
	s.Do(root, "PUT", "/v1/kv/era", "after").Want(200)

	for damaged, want := range map[string]string{
		"junk":                            "not a snapshot archive",
		saved[:len(saved)/2]:              "Nothing was restored",
		saved[:len(saved)-4]:              "damaged",
		tamper(saved, "before", "BEFORE"): "checksum",
	} {
		s.Do(root, "PUT", "/v1/snapshot", damaged).Want(400, want)
	}
	reader := s.Token(`acl = "read" operator = "write"`)
	s.Do(reader, "GET", "/v1/snapshot", nil).Want(403, "acl:write")
	s.Do(reader, "PUT", "/v1/snapshot", saved).Want(403, "acl:write")
	index := s.Do(root, "GET", "/v1/kv/era?raw", nil).Want(200, "after").Index()

	s.Do(root, "PUT", "/v1/snapshot", saved).Want(200)
	s.Do(root, "GET", "/v1/kv/era?raw&index="+index, nil).Want(200, "before")
	if len(restores) != 1 {
		t.Errorf("told of %d restores", len(restores))
	}
}

func FuzzRead(f *testing.F) {
	var empty bytes.Buffer
	_ = Write(&empty, store.New().Snapshot(), 1)
	f.Add(empty.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		if _, state, err := Read(bytes.NewReader(archive)); (state == nil) == (err == nil) {
			t.Fatalf("state %v with error %v", state, err)
		}
	})
}
