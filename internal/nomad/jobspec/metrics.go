package jobspec

import (
	"strings"

	"muster/internal/lib/metric"
)

// IsDispatchedID reports whether a child job's ID is that of a dispatch, and not of a periodic launch.
func IsDispatchedID(id, parentID string) bool { return strings.HasPrefix(id, parentID+"/dispatch-") }

// MetricLabels returns the labels by which Nomad's metrics name a task group. Every series
// that names a job must have its namespace too, since that decides who is shown it.
func MetricLabels(namespace, id, parentID, group string) []metric.Label {
	labels := metric.Labels("namespace", namespace, "job", id, "task_group", group)
	if parentID == "" {
		return labels
	}
	labels = append(labels, metric.Label{Name: "parent_id", Value: parentID})
	for _, kind := range []string{"dispatch", "periodic"} {
		if launch, found := strings.CutPrefix(id, parentID+"/"+kind+"-"); found {
			labels = append(labels, metric.Label{Name: kind + "_id", Value: launch})
		}
	}
	return labels
}
