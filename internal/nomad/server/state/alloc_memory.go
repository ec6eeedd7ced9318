package state

import (
	"unique"

	"muster/internal/store"
)

// Allocations are most of a large server's heap, and most of their texts are the same from one to the next.
func init() {
	Allocs.Intern(func(s *store.Snapshot, a *Alloc) {
		if Allocs.Get(s, a.ID) != nil { // it is a copy of a stored row, whose parts readers may hold
			return
		}
		shareTexts(&a.Job.Namespace, &a.Job.ID, &a.JobType, &a.Group, &a.EvalID, &a.NodeID, &a.NodeName, &a.DeploymentID, &a.Status, &a.Description)
		for i := range a.Ports {
			shareTexts(&a.Ports[i].Label, &a.Ports[i].HostIP)
		}
	})
}

func shareTexts(texts ...*string) {
	for _, text := range texts {
		if *text != "" {
			*text = unique.Make(*text).Value()
		}
	}
}
