package why

// ServiceJobsPath is followed by a service's name. The Nomad API serves it, and the answer about that service rests on it.
const ServiceJobsPath = "/v1/muster/service-jobs/"

// A ServiceJob is a job's group that has a service block with the name that was asked for.
type ServiceJob struct {
	Namespace, Job, Group string
	// Provider is "consul" or "nomad".
	Provider string
	Stopped  bool
	// Running counts the group's allocations that run.
	Running int
}
