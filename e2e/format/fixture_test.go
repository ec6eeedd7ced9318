// Package format_test holds Muster to its promise that every version opens the data of earlier ones.
//
// testdata/vN-M is the Mth set that a build of format version N wrote. Once that version is released
// it stands for data that users have, and is never changed. It has a primary and a secondary
// datacenter, since some rows are only in one of them, and for each:
//
//	dcN.zip   the data directory: a Raft snapshot, and log entries after it
//	dcN.snap  a snapshot archive of the state that the directory ends in
//	dcN.json  what the HTTP APIs answered from that state
//
// Some commands change only a state that lacks their rows. So all sets but the first also have dc1-new
// and dc2-new, whose Raft snapshots are from before they had ACLs, a CA or each other.
//
// From version 2 a set also has dc1-managed, the server of a cluster that `cluster init` made. It has no .json.
//
// Every secret in them was made for these tests.
package format_test

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const root = agenttest.Root

// The generator writes everything twice, under these names: before the Raft snapshot, and after it.
var rounds = []string{"early", "late"}

// readerSecret is that of the token which may read one round's keys.
func readerSecret(round int) string { return fmt.Sprint("22222222-2222-4222-8222-22222222222", round) }

// A reading is a GET and its reply.
type reading struct {
	exercise.Reading
	Reply any
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is the path of one datacenter's files, less their extension.
type fixture string

func (f fixture) name() string { return filepath.Base(string(f)) }

func (f fixture) datacenter() string { return strings.TrimSuffix(f.name(), "-new") }

func (f fixture) isManaged() bool { return f.name() == managedFixture }

func (f fixture) read(t *testing.T, extension string) []byte {
	content, err := os.ReadFile(string(f) + extension)
	check(t, err)
	return content
}

// unpack returns a copy of the data directory.
func (f fixture) unpack(t *testing.T) string {
	archive, err := zip.OpenReader(string(f) + ".zip")
	check(t, err)
	defer archive.Close()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, archive))
	return dir
}

func fixtures(t *testing.T, version string) (all []fixture) {
	archives, _ := filepath.Glob(filepath.Join("testdata", version, "*.zip"))
	if len(archives) == 0 {
		t.Fatalf("testdata/%s has no fixtures: see TestGenerate", version)
	}
	for _, path := range archives {
		all = append(all, fixture(strings.TrimSuffix(path, ".zip")))
	}
	return all
}

func eachFixture(t *testing.T, test func(*testing.T, fixture)) {
	t.Parallel()
	for _, f := range fixtures(t, "v*") {
		t.Run(strings.TrimPrefix(filepath.ToSlash(string(f)), "testdata/"), func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}

// A server is an agent with both APIs.
type server struct {
	*agenttest.Agent
	nomad agenttest.API
}

// start runs a lone server in this process, and returns once it leads.
func start(t *testing.T, c exercise.Config) server {
	c.Servers = 1
	a := agenttest.RunAs(t, config.Muster, c.Ports, c.Args(t)...)
	a.AwaitLeader()
	return server{a, c.SchedulerAPI(t)}
}

// get returns what one of an agent's APIs answers.
func (r reading) get(consul, nomad agenttest.API) (reply any) {
	api := consul
	if r.Nomad {
		api = nomad
	}
	api.T.Helper()
	api.Do(root, "GET", r.Path, nil).Into(&reply)
	return reply
}

// lost says what of the decoded value old is missing from now, or differs. now may have further fields.
func lost(path string, old, now any) (faults []string) {
	was, is := reflect.ValueOf(old), reflect.ValueOf(now)
	switch {
	case was.Kind() == reflect.Map && is.Kind() == reflect.Map:
		for key, value := range was.Seq2() {
			at := fmt.Sprint(path, ".", key)
			if kept := is.MapIndex(key); kept.IsValid() {
				faults = append(faults, lost(at, value.Interface(), kept.Interface())...)
			} else {
				faults = append(faults, at+" is gone")
			}
		}
	case was.Kind() == reflect.Slice && is.Kind() == reflect.Slice && was.Len() == is.Len():
		for i := range was.Len() {
			faults = append(faults, lost(fmt.Sprintf("%s[%d]", path, i), was.Index(i).Interface(), is.Index(i).Interface())...)
		}
	case !reflect.DeepEqual(old, now):
		faults = append(faults, fmt.Sprintf("%s was %.300s, and is %.300s", path, fmt.Sprint(old), fmt.Sprint(now)))
	}
	return faults
}

func wantKept(t *testing.T, path string, old, now any) {
	t.Helper()
	for _, fault := range lost(path, old, now) {
		t.Error(fault)
	}
}

func TestEverySetOfFixturesIsWhole(t *testing.T) {
	sets, _ := filepath.Glob("testdata/v*")
	for i, set := range sets {
		names := []string{"dc1", "dc2", "dc1-new", "dc2-new"}
		if i == 0 {
			names = names[:2]
		}
		for _, name := range names {
			for _, extension := range []string{".zip", ".snap", ".json"} {
				if _, err := os.Stat(filepath.Join(set, name+extension)); err != nil {
					t.Error(err)
				}
			}
		}
	}
}
