package jobspec

import (
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"
)

// Annotate adds to a diff what the scheduler would do to each group, and marks
// the changes that cause it.
func Annotate(diff *api.JobDiff, updates map[string]*api.DesiredUpdates) {
	for _, group := range value(diff).TaskGroups {
		u := value(updates[group.Name])
		group.Updates = nil
		for action, count := range map[string]uint64{
			"create": u.Place, "destroy": u.Stop, "create/destroy update": u.DestructiveUpdate,
			"in-place update": u.InPlaceUpdate, "canary": u.Canary, "migrate": u.Migrate, "ignore": u.Ignore,
		} {
			if count == 0 {
				continue
			}
			if group.Updates == nil {
				group.Updates = map[string]uint64{}
			}
			group.Updates[action] = count
		}
		for _, setting := range group.Fields {
			if setting.Name != "Count" {
				continue
			}
			before, _ := strconv.Atoi(setting.Old) // empty for a new group
			after, _ := strconv.Atoi(setting.New)
			if after > before {
				setting.Annotations = []string{"forces create"}
			} else if after < before {
				setting.Annotations = []string{"forces destroy"}
			}
		}
		for _, task := range group.Tasks {
			switch {
			case task.Type == none:
			case group.Type == added:
				task.Annotations = []string{"forces create"}
			case group.Type == deleted:
				task.Annotations = []string{"forces destroy"}
			case task.Type != edited || replacesAllocation(task):
				task.Annotations = []string{"forces create/destroy update"}
			default:
				task.Annotations = []string{"forces in-place update"}
			}
		}
	}
}

// replacesAllocation reports whether a task's changes need a new allocation.
func replacesAllocation(task *api.TaskDiff) bool {
	harmless := map[string]bool{}
	for name := range inPlace {
		harmless[name] = true
		harmless[titles[name]] = true
	}
	return slices.ContainsFunc(task.Fields, func(f *api.FieldDiff) bool { return f.Type != none && !harmless[f.Name] }) ||
		slices.ContainsFunc(task.Objects, func(o *api.ObjectDiff) bool {
			return !harmless[o.Name] || o.Name == "LogConfig" &&
				slices.ContainsFunc(o.Fields, func(f *api.FieldDiff) bool { return f.Type != none && f.Name == "Disabled" })
		})
}
