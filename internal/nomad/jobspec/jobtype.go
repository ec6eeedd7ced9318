package jobspec

import "github.com/hashicorp/nomad/api"

// IsSystem reports whether jobs of that type run once on each node.
func IsSystem(jobType string) bool {
	return jobType == api.JobTypeSystem || jobType == api.JobTypeSysbatch
}

// IsBatch reports whether jobs of that type are meant to end.
func IsBatch(jobType string) bool {
	return jobType == api.JobTypeBatch || jobType == api.JobTypeSysbatch
}
