package format_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/snapshot"
	"muster/internal/store"
)

var generate = flag.Bool("generate", false, "add a set of fixtures in the current format")

// TestGenerate adds a set of fixtures, for a new table or format version. Give each new table a row in seed_*_test.go, and run:
//
//	unshare --uts sh -c 'hostname fixture && TMPDIR=/dev/shm go test ./e2e/format -run TestGenerate -generate'
func TestGenerate(t *testing.T) {
	if !*generate {
		t.Skip("needs -generate")
	}
	prefix := filepath.Join("testdata", fmt.Sprintf("v%d-", store.MaxLevel))
	earlier, _ := filepath.Glob(prefix + "*")
	target := fmt.Sprint(prefix, len(earlier)+1)
	if name, _ := os.Hostname(); name != "fixture" {
		t.Fatal("a node records its host name and its disk: run this as its comment says")
	}

	ports1, ports2, dir1, dir2 := agenttest.ReservePorts(t), agenttest.ReservePorts(t), t.TempDir(), t.TempDir()
	dc1 := &seeder{t: t, server: start(t, ports1, "dc1", "alpha", dir1, ports1.WAN("dc1")+"\n"+agenttest.Deny+"\n"+primarySettings, withClient)}
	t.Cleanup(func() { // its tasks outlive it
		_ = dc1.Close()
		start(t, ports1, "dc1", "alpha", dir1, "", withClient).nomad.StopJobs(root)
	})
	dc2 := &seeder{t: t, server: start(t, ports2, "dc2", "alpha", dir2, ports2.WAN("dc2", ports1)+"\n"+agenttest.DenyAbroad, "")}
	dc2.AwaitCopy()
	for i, round := range rounds {
		dc1.seedACLs(round, readerSecret(i))
		dc1.seedKeys(round)
		dc1.seedCatalog(round)
		dc1.seedMesh(round)
		dc1.seedAgent(round)
		dc1.seedNomadACLs(round)
		dc1.seedVariables(round)
		dc1.seedJobs(round)
		dc1.seedUsage(round, readerSecret(i))
		dc2.seedKeys(round)
		dc2.awaitReplicas(round, readerSecret(i))
		if i == 0 {
			dc1.compact()
			dc2.compact()
		}
	}

	out := t.TempDir()
	dc2.save(fixture(filepath.Join(out, "dc2")), dir2)
	dc1.save(fixture(filepath.Join(out, "dc1")), dir1)
	check(t, os.CopyFS(target, os.DirFS(out)))
}

// A seeder fills a server, and notes how to read each thing back.
type seeder struct {
	server
	t        *testing.T
	readings []reading
}

func (s *seeder) note(kind reading, paths ...string) {
	for _, kind.Path = range paths {
		if !slices.Contains(s.readings, kind) {
			s.readings = append(s.readings, kind)
		}
	}
}

// compact makes Raft write a snapshot, which a restore does at once.
func (s *seeder) compact() {
	s.Do(root, "PUT", "/v1/snapshot", s.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body).Want(http.StatusOK)
}

// save stops the server, and writes its fixture.
func (s *seeder) save(f fixture, dir string) {
	t := s.t
	var lines [][]byte
	for _, r := range s.readings {
		r.Reply = s.get(r)
		line, err := json.Marshal(r)
		check(t, err)
		lines = append(lines, line)
	}
	check(t, s.Close())

	var state, files bytes.Buffer
	check(t, snapshot.Write(&state, s.State(), 1))
	archive := zip.NewWriter(&files)
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "client/supervisor" { // it tells of this machine's processes
			return fs.SkipDir
		} else if err != nil || name == "." || name == "serf/remote.snapshot" { // a test would dial the other datacenter's old port
			return err
		} else if entry.IsDir() {
			_, err := archive.Create(name + "/")
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		if bytes.Contains(content, []byte(filepath.Dir(dir))) {
			t.Fatalf("%s holds a path of this machine", name)
		}
		file, err := archive.Create(name)
		check(t, err)
		_, err = file.Write(content)
		return err
	}))
	check(t, archive.Close())
	check(t, os.WriteFile(string(f)+".zip", files.Bytes(), 0o644))
	check(t, os.WriteFile(string(f)+".snap", state.Bytes(), 0o644))
	check(t, os.WriteFile(string(f)+".json", fmt.Appendf(nil, "[\n%s\n]\n", bytes.Join(lines, []byte(",\n"))), 0o644))
}
