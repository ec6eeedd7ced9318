package state

import (
	"hash/maphash"
	"maps"
	"sync/atomic"
	"unique"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// Allocations are most of a large server's heap, and most of their texts are the same from one to the next.
func init() {
	Allocs.Intern(func(s *store.Snapshot, a *Alloc) {
		if Allocs.Get(s, a.ID) != nil { // it is a copy of a stored row, whose parts readers may hold
			return
		}
		shareTexts(&a.Job.Namespace, &a.Job.ID, &a.JobType, &a.Group, &a.EvalID, &a.NodeID, &a.NodeName, &a.DeploymentID, &a.Status, &a.Description)
		shareTasks(a.Tasks)
	})
}

func shareTexts(texts ...*string) {
	for _, text := range texts {
		if *text != "" {
			*text = unique.Make(*text).Value()
		}
	}
}

// shareTasks points the parts of tasks, which have just been decoded, at equal values that exist already.
func shareTasks(tasks nodeapi.TaskStates) {
	for _, task := range tasks {
		if task == nil {
			continue
		}
		shareTexts(&task.State)
		for _, e := range task.Events {
			if e != nil {
				shareEvent(e)
			}
		}
	}
}

// recentEvents holds the latest event for each hash of a message. All the stores of a process use it.
var (
	recentEvents [256]atomic.Pointer[api.TaskEvent]
	eventSeed    = maphash.MakeSeed()
)

func shareEvent(e *api.TaskEvent) {
	slot := &recentEvents[maphash.String(eventSeed, e.DisplayMessage)%uint64(len(recentEvents))]
	like := slot.Load()
	if like == nil || like.Type != e.Type || like.DisplayMessage != e.DisplayMessage || !sameDetails(like.Details, e.Details) {
		slot.Store(&api.TaskEvent{Type: e.Type, DisplayMessage: e.DisplayMessage, Details: e.Details})
		return
	}
	e.Type = like.Type
	e.DisplayMessage = like.DisplayMessage
	e.Details = like.Details
}

// sameDetails tells a nil map from an empty one, as replies do.
func sameDetails(a, b map[string]string) bool { return (a == nil) == (b == nil) && maps.Equal(a, b) }
