package nodeapi

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"muster/internal/store"
)

// The last release decodes states into the library's types, from both JSON and CBOR.
func TestSparseStatesDecodeAsWholeOnesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		event := rapid.Make[api.TaskEvent]().Draw(t, "event")
		task := &api.TaskState{State: "running", Restarts: 2, StartedAt: time.Unix(1, 2).UTC(), Events: []*api.TaskEvent{&event, {}, {Details: map[string]string{}}}}
		states := rapid.SampledFrom([]TaskStates{nil, {}, {"a": task, "b": {}, "c": nil, "d": {Events: []*api.TaskEvent{}}}}).Draw(t, "states")
		for name, codec := range map[string]struct {
			encode func(any) ([]byte, error)
			decode func([]byte, any) error
		}{"JSON": {json.Marshal, json.Unmarshal}, "CBOR": {store.Marshal, cbor.Unmarshal}} {
			again := func(value any) (decoded map[string]*api.TaskState) {
				encoded, err := codec.encode(value)
				if err == nil {
					err = codec.decode(encoded, &decoded)
				}
				if err != nil {
					t.Fatal(name, err)
				}
				return decoded
			}
			if got, want := again(states), again(map[string]*api.TaskState(states)); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: got %+v, want %+v", name, got, want)
			}
		}
	})
}
