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
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/store"
)

var (
	generate = flag.String("generate", "", "add the set of fixtures with this `name`, such as v2-1")
	released = flag.Bool("released", false, "have the last release write them, and not this build")
)

// TestGenerate adds a set of fixtures. Have e2e/exercise send each new command and give each new table a row, and run:
//
//	unshare --uts sh -c 'hostname fixture && TMPDIR=/dev/shm go test ./e2e/format -run TestGenerate -generate v2-1'
//
// That needs root, and a clone with the last release's commit, which it builds. The set's name is vN-1 for format version N.
// While that version has not been released, delete its set and write it again under the same name.
func TestGenerate(t *testing.T) {
	if *generate == "" {
		t.Skip("needs -generate")
	}
	target := filepath.Join("testdata", *generate)
	if _, err := os.Stat(target); err == nil {
		t.Fatalf("%s is there already", target)
	}
	if name, _ := os.Hostname(); name != "fixture" {
		t.Fatal("a node records its host name and its disk: run this as its comment says")
	}
	g := generator{out: t.TempDir()}
	if *released {
		g.binary = agenttest.Release(t)
	}
	if t.Run("grown", g.grown) && t.Run("new", g.new) && t.Run("managed", g.managed) {
		check(t, os.CopyFS(target, os.DirFS(g.out)))
	}
}

// A generator has a binary write fixtures into the directory out.
type generator struct{ binary, out string }

// grown writes dc1 and dc2, which have every kind of row before their Raft snapshots.
func (g generator) grown(t *testing.T) {
	dc1, dc2 := newDatacenters(t)
	dc1.Config.RunsTasks = true
	t.Cleanup(func() { // its tasks outlive it
		dc1.Run(g.binary)
		dc1.AwaitAPIs()
		dc1.Scheduler.StopJobs(root)
	})
	g.federate(dc1, dc2)
	for i := range rounds {
		primary, secondary := dc1.round(i), dc2.round(i)
		primary.All()
		secondary.Secondary()
		if i == 0 {
			secondary.Compact()
			primary.Expire()
		}
	}
	g.save(dc2, "dc2")
	g.save(dc1, "dc1")
}

// new writes dc1-new and dc2-new. They begin on the last release, so if this build writes them, their logs hold the upgrade.
func (g generator) new(t *testing.T) {
	dc1, dc2 := newDatacenters(t)
	dc2.startBare()
	if bare := dc1.startBare(); bare.Header.Format == 1 {
		dc1.appendFirstRoot(fixture(filepath.Join(g.out, "dc1")))
	}
	g.federate(dc1, dc2)
	for i := range rounds {
		primary, secondary := dc1.round(i), dc2.round(i)
		primary.ACLs()
		primary.Keys()
		primary.RotateRoot()
		secondary.Secondary()
	}
	g.save(dc2, "dc2-new")
	g.save(dc1, "dc1-new")
}

// A datacenter is a lone server, and the rounds that have filled it.
type datacenter struct {
	*exercise.Agent
	t      *testing.T
	rounds []*exercise.Round
}

func newDatacenters(t *testing.T) (dc1, dc2 *datacenter) {
	dc1 = &datacenter{t: t, Agent: exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "alpha", Servers: 1})}
	dc2 = &datacenter{t: t, Agent: exercise.NewAgent(t, exercise.Config{Datacenter: "dc2", Node: "alpha", Servers: 1})}
	return dc1, dc2
}

func (g generator) federate(dc1, dc2 *datacenter) {
	dc1.Config.Consul = dc1.Ports.WAN("dc1") + "\n" + exercise.Primary
	dc2.Config.Consul = dc2.Ports.WAN("dc2", dc1.Ports) + "\n" + agenttest.DenyAbroad
	for _, dc := range []*datacenter{dc1, dc2} {
		dc.Run(g.binary)
		dc.AwaitAPIs()
	}
	dc2.AwaitCopy()
}

func (d *datacenter) round(i int) *exercise.Round {
	r := exercise.NewRound(d.t, rounds[i], readerSecret(i), d.Agent, d.Agent)
	d.rounds = append(d.rounds, r)
	return r
}

// startBare runs the last release without ACLs or a CA until Raft has a snapshot, and returns the state.
func (d *datacenter) startBare() exercise.State {
	d.Config.NoACLs = true
	d.Config.Consul = `connect { enabled = false }, primary_datacenter = "` + d.Config.Datacenter + `"`
	d.Run(agenttest.Release(d.t))
	d.AwaitAPIs()
	d.round(0).Compact()
	state := exercise.StateOf(d.API)
	d.Stop()
	d.Config.NoACLs = false
	return state
}

// appendFirstRoot puts ca.create in the stopped server's log, with the root of another fixture. Only builds from before
// the first release sent that command, so this is the one entry in the fixtures that no server wrote.
func (d *datacenter) appendFirstRoot(from fixture) {
	t := d.t
	var root map[string]cbor.RawMessage
	check(t, cbor.Unmarshal(exercise.ReadState(t, from.archivedState(t)).Tables["ca-roots"][0], &root))
	delete(root, "CreateIndex")
	delete(root, "ModifyIndex")
	argument, err := cbor.Marshal(root)
	check(t, err)
	data, err := cbor.Marshal(struct {
		Format int
		Time   string
		Calls  []store.Call
	}{1, time.Now().UTC().Format(time.RFC3339Nano), []store.Call{{Command: "ca.create", Argument: argument}}})
	check(t, err)

	log, err := raftboltdb.NewBoltStore(filepath.Join(d.Config.Dir, "raft", "raft.db"))
	check(t, err)
	defer log.Close()
	index, err := log.LastIndex()
	check(t, err)
	var last raft.Log
	check(t, log.GetLog(index, &last))
	check(t, log.StoreLog(&raft.Log{Index: index + 1, Term: last.Term, Type: raft.LogCommand, Data: data}))
}

// save stops the server, and writes its fixture.
func (g generator) save(d *datacenter, name string) {
	t, f := d.t, fixture(filepath.Join(g.out, name))
	d.awaitRest()
	readings := d.readings()
	d.awaitRest() // the readings were a use of the token, which is stored
	state := d.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body
	d.Stop()
	check(t, os.WriteFile(string(f)+".zip", zipped(t, d.Config.Dir), 0o644))
	check(t, os.WriteFile(string(f)+".snap", []byte(state), 0o644))
	check(t, os.WriteFile(string(f)+".json", readings, 0o644))

	saved := exercise.ReadState(t, f.archivedState(t)).Header
	if last := f.replay(t).Index; last != saved.Index {
		t.Fatalf("%s was saved at index %d, but wrote on to %d before it stopped: run this again", name, saved.Index, last)
	}
	if !strings.HasPrefix(*generate, fmt.Sprintf("v%d-", saved.Format)) {
		t.Fatalf("the set is named %s, but its format version is %d", *generate, saved.Format)
	}
}

// awaitRest returns once the server has written nothing for a second.
func (d *datacenter) awaitRest() {
	var index uint64
	agenttest.Eventually(d.t, "the server to stop writing", func() bool {
		before := index
		index = exercise.StateOf(d.API).Header.Index
		if index != before {
			time.Sleep(time.Second)
		}
		return index == before
	})
}

// readings returns the content of the .json file.
func (d *datacenter) readings() []byte {
	var taken []exercise.Reading
	var lines [][]byte
	for _, round := range d.rounds {
		for _, noted := range round.Readings {
			if slices.Contains(taken, noted) {
				continue
			}
			taken = append(taken, noted)
			r := reading{Reading: noted}
			r.Reply = r.get(d.API, d.Scheduler)
			line, err := json.Marshal(r)
			check(d.t, err)
			lines = append(lines, line)
		}
	}
	return fmt.Appendf(nil, "[\n%s\n]\n", bytes.Join(lines, []byte(",\n")))
}

// zipped returns an archive of a data directory.
func zipped(t *testing.T, dir string) []byte {
	var files bytes.Buffer
	archive := zip.NewWriter(&files)
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "client/supervisor" { // it tells of this machine's processes
			return fs.SkipDir
		} else if err != nil || name == "." || name == "serf/remote.snapshot" { // a test would dial the other datacenter's old port
			return err
		} else if entry.Type() == fs.ModeSocket {
			return nil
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
	return files.Bytes()
}
