package nodeapi

import (
	"bytes"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// PackedTasks are TaskStates in their stored encoding, which takes far less memory and
// has no pointers for the garbage collector to follow. They never change. A nil *PackedTasks has no tasks.
type PackedTasks struct {
	encoded []byte
	steady  bool
}

// Pack returns the packed form of states, for a cluster at that level. Below Level2 it has the
// empty fields too, so that every server's snapshot holds what one of Muster 0.1 does.
func (t TaskStates) Pack(level store.Level) (*PackedTasks, error) {
	if t == nil {
		return nil, nil
	}
	if level < store.Level2 {
		encoded, err := store.Marshal(t)
		return &PackedTasks{encoded, t.steady()}, err
	}
	encoded, err := store.Marshal(t.sparse())
	return &PackedTasks{encoded, t.steady()}, err
}

func (t TaskStates) steady() bool {
	for _, task := range t {
		if task == nil || task.State != "running" || task.Restarts > 0 {
			return false
		}
	}
	return true
}

// Steady reports, without unpacking them, whether all the tasks run and have never restarted.
func (p *PackedTasks) Steady() bool { return p == nil || p.steady }

// Equal reports whether both hold the same encoding.
func (p *PackedTasks) Equal(other *PackedTasks) bool {
	return p != nil && other != nil && bytes.Equal(p.encoded, other.encoded)
}

// Unpack returns a new copy of the states, by task name.
func (p *PackedTasks) Unpack() (states map[string]*api.TaskState) {
	if p != nil {
		_ = store.Unmarshal(p.encoded, &states) // UnmarshalCBOR has decoded them before
	}
	return states
}

// MarshalCBOR implements cbor.Marshaler.
func (p *PackedTasks) MarshalCBOR() ([]byte, error) { return p.encoded, nil }

// UnmarshalCBOR implements cbor.Unmarshaler. It refuses what Unpack could not read whole.
func (p *PackedTasks) UnmarshalCBOR(encoded []byte) error {
	var states TaskStates
	if err := store.Unmarshal(encoded, &states); err != nil {
		return err
	}
	*p = PackedTasks{slices.Clone(encoded), states.steady()}
	return nil
}
