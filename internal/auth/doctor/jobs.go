package doctor

import "fmt"

// unlimitedJobs names the jobs whose tasks get all that the built-in binding rules grant.
func (o *Outcome) unlimitedJobs(f Facts) {
	if len(f.UnlimitedJobs) == 0 {
		return
	}
	names := make([]string, len(f.UnlimitedJobs))
	for i, name := range f.UnlimitedJobs {
		names[i] = fmt.Sprintf("%.80q", name)
	}
	o.find(JobRights, "These jobs have or still run a version with no submitter on record, so they may register any service and read all that the policy nomad-tasks allows: "+ListSome(names)+".",
		"Once every server is upgraded, submit each again with a token that has the Consul rights that it needs. An unchanged job restarts nothing. "+
			"A changed one is named until its deployment has replaced every earlier allocation. "+
			"A job that another launched keeps its rights until it ends or is stopped.")
}
