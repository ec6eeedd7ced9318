package nodeapi

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"muster/internal/store"
)

// The last release decodes states into the library's types.
func TestSparseStatesDecodeAsWholeOnesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		event := rapid.Make[api.TaskEvent]().Draw(t, "event")
		task := &api.TaskState{State: "running", Restarts: 2, StartedAt: time.Unix(1, 2).UTC(), Events: []*api.TaskEvent{&event, {}, {Details: map[string]string{}}}}
		states := rapid.SampledFrom([]TaskStates{nil, {}, {"a": task, "b": {}, "c": nil, "d": {Events: []*api.TaskEvent{}}}}).Draw(t, "states")
		again := func(value any) (decoded map[string]*api.TaskState) {
			encoded, err := json.Marshal(value)
			if err == nil {
				err = json.Unmarshal(encoded, &decoded)
			}
			if err != nil {
				t.Fatal(err)
			}
			return decoded
		}
		if got, want := again(states), again(map[string]*api.TaskState(states)); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}

		packed, err := states.Pack(rapid.SampledFrom([]store.Level{store.Level1, store.Level2}).Draw(t, "level"))
		var stored []byte
		if err == nil {
			stored, err = store.Marshal(packed)
		}
		var whole map[string]*api.TaskState
		var loaded *PackedTasks
		if err := cmp.Or(err, store.Unmarshal(stored, &whole), store.Unmarshal(stored, &loaded)); err != nil {
			t.Fatal(err)
		}
		for _, got := range []TaskStates{whole, packed.Unpack(), loaded.Unpack()} {
			if !reflect.DeepEqual(got, states) {
				t.Fatalf("packed, got %+v, want %+v", got, states)
			}
		}
		if want := len(states) == 0; packed.Steady() != want || loaded.Steady() != want {
			t.Fatalf("steady is %v when packed and %v when loaded, want %v", packed.Steady(), loaded.Steady(), want)
		}
	})
}

func TestPackedTasksRefuseAFieldOfALaterRelease(t *testing.T) {
	stored, err := store.Marshal(map[string]map[string]string{"main": {"State": "running", "Mood": "good"}})
	if err == nil {
		err = store.Unmarshal(stored, new(PackedTasks))
	}
	if err == nil || !strings.Contains(err.Error(), "main.Mood") {
		t.Errorf("got %v, want an error that names the field", err)
	}
}
