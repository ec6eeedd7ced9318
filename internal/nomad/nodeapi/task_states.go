package nodeapi

import (
	"encoding/json"
	"time"

	"github.com/hashicorp/nomad/api"
)

// TaskStates are the states of an allocation's tasks, by name. An event has 25 fields and uses about four,
// so it is sent and packed without the empty ones. Any release decodes that to the same value.
type TaskStates map[string]*api.TaskState

// A sparseEvent is an api.TaskEvent with other tags. The conversion between them fails to compile if the library's fields change.
type sparseEvent struct {
	Type             string
	Time             int64
	DisplayMessage   string            `json:",omitempty"`
	Details          map[string]string `json:",omitzero"` // an empty map stays one
	Message          string            `json:",omitempty"`
	FailsTask        bool              `json:",omitempty"`
	RestartReason    string            `json:",omitempty"`
	SetupError       string            `json:",omitempty"`
	DriverError      string            `json:",omitempty"`
	DriverMessage    string            `json:",omitempty"`
	ExitCode         int               `json:",omitempty"`
	Signal           int               `json:",omitempty"`
	KillReason       string            `json:",omitempty"`
	KillTimeout      time.Duration     `json:",omitempty"`
	KillError        string            `json:",omitempty"`
	StartDelay       int64             `json:",omitempty"`
	DownloadError    string            `json:",omitempty"`
	ValidationError  string            `json:",omitempty"`
	DiskLimit        int64             `json:",omitempty"`
	DiskSize         int64             `json:",omitempty"`
	FailedSibling    string            `json:",omitempty"`
	VaultError       string            `json:",omitempty"`
	TaskSignalReason string            `json:",omitempty"`
	TaskSignal       string            `json:",omitempty"`
	GenericSource    string            `json:",omitempty"`
}

// A sparseState is an api.TaskState whose Events are hidden by sparse ones.
type sparseState struct {
	*api.TaskState
	Events []*sparseEvent
}

func (t TaskStates) sparse() map[string]*sparseState {
	if t == nil {
		return nil
	}
	all := make(map[string]*sparseState, len(t))
	for name, task := range t {
		all[name] = sparseStateOf(task)
	}
	return all
}

func sparseStateOf(task *api.TaskState) *sparseState {
	if task == nil {
		return nil
	}
	s := &sparseState{TaskState: task}
	if task.Events != nil {
		s.Events = make([]*sparseEvent, len(task.Events))
	}
	for i, e := range task.Events {
		s.Events[i] = (*sparseEvent)(e)
	}
	return s
}

// MarshalJSON implements json.Marshaler.
func (t TaskStates) MarshalJSON() ([]byte, error) { return json.Marshal(t.sparse()) }
