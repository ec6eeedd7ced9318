package nodeapi

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"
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
	})
}
