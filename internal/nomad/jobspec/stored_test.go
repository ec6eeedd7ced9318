package jobspec

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/nomad/api"
)

func read(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func fromJSON(t testing.TB, src []byte) (job *api.Job) {
	t.Helper()
	if err := json.Unmarshal(src, &job); err != nil {
		t.Fatal(err)
	}
	return job
}

func prepared(t testing.TB, job *api.Job) *api.Job {
	t.Helper()
	if _, err := Prepare(job, DefaultLimits); err != nil {
		t.Fatal(err)
	}
	return job
}

func show(v any) string {
	encoded, _ := json.Marshal(v)
	return string(encoded)
}

// mustBePrepared checks that a prepared job is prepared again unchanged, however it travelled.
func mustBePrepared(t testing.TB, job *api.Job) {
	t.Helper()
	var viaCBOR *api.Job
	packed, err := cbor.Marshal(job)
	if err == nil {
		err = cbor.Unmarshal(packed, &viaCBOR)
	}
	if err != nil {
		t.Fatal(err)
	}
	for way, again := range map[string]*api.Job{"Clone": Clone(job), "JSON": fromJSON(t, []byte(show(job))), "CBOR": viaCBOR} {
		if !Same(job, again) || Diff(job, again, true).Type != none || !reflect.DeepEqual(job, prepared(t, again)) {
			t.Errorf("after %s:\n got %s\nwant %s", way, show(again), show(job))
		}
	}
}

// The stored-*.json files are what Nomad 1.11.3 returned for the jobs it was given.
func TestJobsThatNomadStoredAreAccepted(t *testing.T) {
	for _, kind := range []string{"service", "batch", "system", "sysbatch"} {
		mustBePrepared(t, prepared(t, fromJSON(t, read(t, "stored-"+kind+".json"))))
	}
}

func TestDefaultsAreNomads(t *testing.T) {
	for _, kind := range []string{"batch", "system", "sysbatch"} {
		want := fromJSON(t, read(t, "stored-"+kind+".json"))
		task := api.NewTask("t", "raw_exec").SetConfig("command", "/bin/true")
		job := &api.Job{ID: &kind, Type: &kind, TaskGroups: []*api.TaskGroup{{Name: new("g"), Tasks: []*api.Task{task}}}}
		if warnings, err := Prepare(job, DefaultLimits); err != nil || warnings != nil {
			t.Fatal(warnings, err)
		}
		if !Same(job, want) || !reflect.DeepEqual(job.Update, want.Update) {
			t.Errorf("%s: %s", kind, show(Diff(want, job, false)))
		}
	}
}
