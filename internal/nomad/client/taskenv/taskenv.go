// Package taskenv builds a task's environment, and fills in the ${...} of a job.
package taskenv

import (
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/cpuset"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// Sources are what an environment is made from.
type Sources struct {
	Region  string
	Node    *api.Node
	Alloc   *nodeapi.Assignment
	Dir     allocdir.Dir
	Network *nodeapi.NetworkStatus // nil until it is set up, and on the node's network
	Task    *api.Task              // nil for what the group's own services see

	CSIEndpoint string // of a task that is a CSI plugin

	// Each of these overrides the one before. The job's env block comes between them.
	Inherited map[string]string // from the agent and the task's user
	Rendered  map[string]string // from templates and identities
	Devices   map[string]string // from its devices; a job cannot name other GPUs than it was given

	Secrets map[string]string // the values of secret blocks, as secret.NAME.KEY; meta does not see them
}

// An Env is the variables of a task, and the node's values that only ${...} and templates see.
type Env struct {
	Vars    map[string]string
	Secrets map[string]string // see Sources
	node    *api.Node
	region  string
}

// New builds an environment.
func New(s Sources) Env {
	e := Env{Vars: map[string]string{}, Secrets: s.Secrets, node: s.Node, region: s.Region}
	maps.Copy(e.Vars, s.Inherited)
	own := nomadVariables(s)
	if s.CSIEndpoint != "" {
		own["CSI_ENDPOINT"] = s.CSIEndpoint
	}
	maps.Copy(own, s.Devices)
	maps.Copy(e.Vars, own)

	// The values of one block see the blocks before it, and not each other.
	job, meta := s.Alloc.Job, map[string]string{}
	if job.ParameterizedJob != nil {
		for _, name := range job.ParameterizedJob.MetaOptional {
			meta[name] = ""
		}
	}
	maps.Copy(meta, job.Meta)
	maps.Copy(meta, job.LookupTaskGroup(s.Alloc.TaskGroup).Meta)
	if s.Task != nil {
		maps.Copy(meta, s.Task.Meta)
	}
	fromJob := Env{Vars: own, node: s.Node, region: s.Region} // whoever may only dispatch must not read the agent's environment
	for name, value := range meta {
		e.Vars[clean("NOMAD_META_"+strings.ToUpper(name))] = fromJob.Expand(value)
	}
	for name, value := range meta {
		e.Vars[clean("NOMAD_META_"+name)] = fromJob.Expand(value)
	}
	maps.Copy(e.Vars, s.Rendered)
	if s.Task != nil {
		given := map[string]string{}
		for name, value := range s.Task.Env {
			given[e.Expand(name)] = e.Expand(value)
		}
		maps.Copy(e.Vars, given)
		maps.Copy(e.Vars, s.Rendered)
		maps.Copy(e.Vars, s.Devices)
	}
	return e
}

func nomadVariables(s Sources) map[string]string {
	a, job := s.Alloc, s.Alloc.Job
	vars := map[string]string{
		"NOMAD_ALLOC_ID": a.ID, "NOMAD_SHORT_ALLOC_ID": a.ID[:8], "NOMAD_ALLOC_NAME": a.Name, "NOMAD_ALLOC_INDEX": strconv.Itoa(a.Index),
		"NOMAD_JOB_ID": a.JobID, "NOMAD_JOB_NAME": *job.Name, "NOMAD_GROUP_NAME": a.TaskGroup, "NOMAD_NAMESPACE": a.Namespace,
		"NOMAD_DC": s.Node.Datacenter, "NOMAD_REGION": s.Region, "NOMAD_ALLOC_DIR": s.Dir.Path(allocdir.Shared),
	}
	if job.ParentID != nil && *job.ParentID != "" {
		vars["NOMAD_JOB_PARENT_ID"] = *job.ParentID
	}
	addPorts(vars, s)
	addUpstreams(vars, a)
	if s.Task == nil {
		return vars
	}
	name := s.Task.Name
	vars["NOMAD_TASK_NAME"] = name
	vars["NOMAD_TASK_DIR"] = s.Dir.Path(name, allocdir.Local)
	vars["NOMAD_SECRETS_DIR"] = s.Dir.Path(name, allocdir.Secrets)
	if jobspec.Confined(s.Task.Driver) {
		vars["NOMAD_ALLOC_DIR"] = "/" + allocdir.Shared
		vars["NOMAD_TASK_DIR"] = "/" + allocdir.Local
		vars["NOMAD_SECRETS_DIR"] = "/" + allocdir.Secrets
	}
	vars["NOMAD_UNIX_ADDR"] = "unix://" + vars["NOMAD_SECRETS_DIR"] + strings.TrimPrefix(allocdir.APISocket, allocdir.Secrets)
	if given := a.AllocatedResources.Tasks[name]; given != nil {
		vars["NOMAD_CPU_LIMIT"] = strconv.FormatInt(given.Cpu.CpuShares, 10)
		if cores := given.Cpu.ReservedCores; len(cores) > 0 {
			vars["NOMAD_CPU_CORES"] = cpuset.Set(cores).String()
		}
		vars["NOMAD_MEMORY_LIMIT"] = strconv.Itoa(*s.Task.Resources.MemoryMB)
		if given.Memory.MemoryMaxMB > 0 {
			vars["NOMAD_MEMORY_MAX_LIMIT"] = strconv.FormatInt(given.Memory.MemoryMaxMB, 10)
		}
	}
	return vars
}

var invalidInName = regexp.MustCompile(`[^a-zA-Z0-9_.]`)

// clean replaces the characters of a label that a variable's name cannot have.
func clean(name string) string { return invalidInName.ReplaceAllString(name, "_") }

// Lookup returns a variable, or a value of the node such as attr.kernel.name.
func (e Env) Lookup(name string) (string, bool) {
	if value, ok := e.Vars[name]; ok {
		return value, true
	}
	switch name {
	case "node.unique.id":
		return e.node.ID, true
	case "node.unique.name":
		return e.node.Name, true
	case "node.datacenter":
		return e.node.Datacenter, true
	case "node.region":
		return e.region, true
	case "node.class":
		return e.node.NodeClass, true
	case "node.pool":
		return e.node.NodePool, true
	}
	var value string
	var ok bool
	switch kind, key, _ := strings.Cut(name, "."); {
	case kind == "attr":
		value, ok = e.node.Attributes[key]
	case kind == "secret":
		value, ok = e.Secrets[name]
	case kind == "meta":
		value, ok = e.node.Meta[key]
	case strings.HasPrefix(name, "NOMAD_"): // as in ${NOMAD_PORT_my-port}
		value, ok = e.Vars[clean(name)]
	}
	return value, ok
}
