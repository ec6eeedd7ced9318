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
		"Once every server is upgraded, submit each again with a token that has the Consul rights that it needs. An unchanged job restarts nothing: "+
			"`job inspect NAME` prints it as it is stored, and `job run -json` takes that. "+
			"A changed one is named until its deployment has replaced every earlier allocation. "+
			"A job that another launched keeps its rights until it ends or is stopped.")
}

// A JobFault is a job with the cause that `muster why` gives first.
type JobFault struct {
	Namespace, ID, Cause string
	Command              string // that explains it
}

func (o *Outcome) jobs(f Facts) {
	for _, j := range f.StuckJobs {
		o.find(StuckAllocation, fmt.Sprintf("The job %.200q in the namespace %q has allocations that do not start (%s).", j.ID, j.Namespace, j.Cause), j.Command)
	}
	for _, j := range f.CrashingJobs {
		o.find(CrashLoop, fmt.Sprintf("The job %.200q in the namespace %q has tasks that keep failing (%s).", j.ID, j.Namespace, j.Cause), j.Command)
	}
}
