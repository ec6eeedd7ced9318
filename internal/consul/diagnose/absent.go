package diagnose

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
	"muster/internal/lib/shell"
	"muster/internal/ops/why"
)

// Absent explains a name that has no instance in the catalog, and none that waits on an agent.
// It reports whether no job has that name either.
func (q *Inquiry) Absent(name string) (unknown bool) {
	var jobs []why.ServiceJob
	_ = q.read("jobs", wire.Nomad, why.ServiceJobsPath+url.PathEscape(name), nil, &jobs) // the report has any failure
	for _, j := range jobs {
		q.Find(jobFinding(name, j))
	}
	if len(jobs) > 0 {
		return false
	}
	f := why.Finding{
		Cause: why.Unknown, Problem: fmt.Sprintf("The catalog has no service named %q.", name),
		Fix: fmt.Sprintf("Register it on its machine's agent: `muster services register -name %s -port PORT`.", shell.Quote(name)),
	}
	var names map[string][]string
	_ = q.Read("similar names", "/v1/catalog/services", nil, &names) // the report has any failure
	delete(names, catalog.ServerService)
	maps.DeleteFunc(names, func(known string, _ []string) bool {
		return strings.HasSuffix(known, acl.SidecarSuffix) && !strings.Contains(name, "proxy")
	})
	if nearest := hcltree.Nearest(name, slices.Collect(maps.Keys(names))); nearest != "" {
		f.Evidence = []string{fmt.Sprintf("the nearest name is %q", nearest)}
		f.Fix += fmt.Sprintf(" If you meant %q, use that name.", nearest)
	}
	q.Find(f)
	return true
}

func jobFinding(name string, j why.ServiceJob) why.Finding {
	job := shell.Quote(j.Job)
	if j.Namespace != "default" {
		job = "-namespace " + shell.Quote(j.Namespace) + " " + job
	}
	f := why.Finding{
		Evidence: []string{fmt.Sprintf("group %q in namespace %q has the service block, and %s running", j.Group, j.Namespace, why.Count(j.Running, "allocation"))},
		Fix:      fmt.Sprintf("`muster why job %s` gives the cause.", job),
	}
	switch {
	case j.Stopped:
		f.Cause = JobNotRunning
		f.Problem = fmt.Sprintf("The job %q, which has the service %q, is stopped.", j.Job, name)
		f.Fix = fmt.Sprintf("Run `muster job start %s`.", job)
	case j.Running == 0:
		f.Cause = JobNotRunning
		f.Problem = fmt.Sprintf("The job %q has the service %q, but no allocation with it runs.", j.Job, name)
	case j.Provider == "nomad":
		f.Cause = NomadProvider
		f.Problem = fmt.Sprintf(`The job %q registers %q with provider = "nomad", which the catalog, DNS and the mesh do not serve.`, j.Job, name)
		f.Fix = fmt.Sprintf(`Set provider = "consul" in the service block, and run the job again. Or look it up with `+
			"`muster service info %s`, and in templates with nomadService.", shell.Quote(name))
	default:
		f.Cause = JobUnlisted
		f.Problem = fmt.Sprintf("The job %q runs, but has not registered its service %q.", j.Job, name)
	}
	return f
}
