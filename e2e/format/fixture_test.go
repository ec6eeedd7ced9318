// Package format_test holds Muster to its promise that every version opens the data of earlier ones.
//
// testdata/vN-M is the Mth set that a build of format version N wrote. It stands for data that
// users have, and is never changed. It has a primary and a secondary datacenter, since some rows
// are only in one of them, and for each:
//
//	dcN.zip   the data directory: a Raft snapshot, and log entries after it
//	dcN.snap  a snapshot archive of the state that the directory ends in
//	dcN.json  what the HTTP APIs answered from that state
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

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// What the generator puts in every fixture, and the tests look for.
const (
	root      = agenttest.Root
	gossipKey = "Zml4dHVyZSBrZXkgZnJvbSB0aGUgY29uZmlnIGZpbGU="
	century   = "876000h"
)

// The generator writes everything twice, under these names: before the Raft snapshot, and after it.
var rounds = []string{"early", "late"}

// readerSecret is that of the token which may read one round's keys.
func readerSecret(round int) string { return fmt.Sprint("22222222-2222-4222-8222-22222222222", round) }

// A reading is a GET and its reply.
type reading struct {
	Path  string
	Nomad bool `json:",omitempty"`
	Local bool `json:",omitempty"` // it comes from the agent's own files, which no snapshot holds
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

func (f fixture) datacenter() string { return filepath.Base(string(f)) }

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

// A server is an agent with both halves.
type server struct {
	*agenttest.Agent
	nomad agenttest.API
}

// Nothing is collected or rotated, however old the fixture is.
var patient = fmt.Sprintf(`server {
	enabled = true, job_gc_threshold = %[1]q, eval_gc_threshold = %[1]q, batch_eval_gc_threshold = %[1]q
	deployment_gc_threshold = %[1]q, node_gc_threshold = %[1]q, root_key_rotation_threshold = %[1]q
}`, century)

const withClient = agenttest.NomadClient + `
	client { disk_total_mb = 10000, options { "driver.allowlist" = "raw_exec" } }`

// start runs a lone server, and returns once it leads. consul and nomad are further settings.
func start(t *testing.T, ports agenttest.Ports, datacenter, node, dir, consul, nomad string) server {
	settings := fmt.Sprintf(`primary_datacenter = "dc1", encrypt = %q, performance { raft_multiplier = 1 }
		acl { enabled = true, default_policy = "deny", enable_token_persistence = true }`, gossipKey)
	scheduler := agenttest.File(t, fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\n%s\n%s\n%s", ports.HTTPS, agenttest.NomadACL, patient, nomad))
	a := agenttest.RunAs(t, config.Muster, ports, "-server", "-bootstrap", "-datacenter", datacenter, "-node", node, "-data-dir", dir,
		"-hcl", ports.HCL(), "-hcl", settings, "-hcl", consul, "-scheduler-config", scheduler)
	a.AwaitLeader()
	return server{a, agenttest.API{T: t, Ports: agenttest.Ports{HTTP: ports.HTTPS}}}
}

func (s server) get(r reading) (reply any) {
	s.T.Helper()
	api := s.API
	if r.Nomad {
		api = s.nomad
	}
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
