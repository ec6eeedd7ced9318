package job

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/lib/shell"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file warns of what a job would be refused once it runs. A warning names only what the job itself names.

// An IntentionCheck reports whether intentions refuse a service's upstream, and returns the commands that would allow it.
type IntentionCheck func(s *store.Snapshot, source, upstream string) (refused bool, toAllow string)

// maxCheckedTasks bounds the tasks of a job whose rights are worked out, since each takes a look at every binding rule.
const maxCheckedTasks = 256

// PlanWarnings says which of a prepared job's templates, secrets and upstreams would be refused under the submitter that Authorize returned.
func (svc *Service) PlanWarnings(r *route.Request, spec *api.Job, submitter *identity.Submitter) ([]string, error) {
	calls := jobspec.TemplateCalls(spec)
	warnings, err := svc.readWarnings(r, spec, submitter, calls)
	return slices.Concat(warnings, svc.vaultWarnings(r, spec, calls), svc.upstreamWarnings(r, spec)), err
}

func maySubmit(r *route.Request, spec *api.Job) bool {
	return slices.ContainsFunc(registerPermissions, func(p acl.Permission) bool { return r.Caller.Authorizer.Allows(p.On(*spec.Namespace)) })
}

// A taskRead is a call in a template, or a secret block, with the rights that it takes.
type taskRead struct {
	what  string
	needs []acl.Need
}

// readWarnings is only for a caller that may submit the job, and so could find the same out by running it.
func (svc *Service) readWarnings(r *route.Request, spec *api.Job, submitter *identity.Submitter, calls map[*api.Task][]jobspec.TemplateCall) (warnings []string, _ error) {
	if !maySubmit(r, spec) {
		return nil, nil
	}
	checked := 0
	for _, group := range spec.TaskGroups {
		for _, task := range group.Tasks {
			reads := readsOf(*spec.Namespace, task, calls[task])
			if len(reads) == 0 {
				continue
			}
			checked++
			if checked > maxCheckedTasks {
				return append(warnings, fmt.Sprintf("only the first %d tasks' templates were checked against their rights", maxCheckedTasks)), nil
			}
			id := identity.JobACL{Namespace: *spec.Namespace, JobID: state.ClaimedJobID(spec), Group: *group.Name, Task: task.Name}
			rights, err := svc.Logins.TaskRights(r.State, id, submitter)
			if err != nil {
				return nil, err
			}
			for _, read := range reads {
				if refusal := read.refusal(id, rights); refusal != "" && len(warnings) < maxNamed {
					warnings = append(warnings, fmt.Sprintf("group %q, task %q: %s would be refused: %s", id.Group, id.Task, read.what, refusal))
				}
			}
		}
	}
	return warnings, nil
}

// refusal gives the cause and the fix, or returns "" if the task may make the read.
func (read taskRead) refusal(task identity.JobACL, rights login.TaskRights) string {
	var lacking, rules []string
	onlySubmitter := true
	isNomads := read.needs[0].Permission.Resource().IsNomad()
	for _, need := range read.needs {
		if isNomads && !rights.Nomad.Allows(need) || !isNomads && !rights.Consul.Allows(need) {
			lacking = append(lacking, need.String())
			rules = append(rules, acl.Grant(need))
			onlySubmitter = onlySubmitter && rights.Unlimited.Allows(need)
		}
	}
	lacks := strings.Join(lacking, " and ")
	rule := strings.Join(rules, " ")
	switch {
	case lacking == nil:
		return ""
	case isNomads:
		return fmt.Sprintf("the task's identity lacks %s. To allow it, put %s in a file, and bind that to the job:\n  muster nomad acl policy apply -namespace %s -job %s NAME FILE",
			lacks, rule, shell.Quote(task.Namespace), shell.Quote(task.JobID))
	case onlySubmitter:
		return fmt.Sprintf("a job gets no Consul right that its submitter lacks, and this token lacks %s. To allow it, add %s to this token's policy, or have an operator bind a policy with that rule to the job:\n  %s",
			lacks, rule, bindPolicyCommand(task))
	}
	return fmt.Sprintf("the task's Consul token would lack %s. To allow it, have an operator bind a policy with %s to the job:\n  %s", lacks, rule, bindPolicyCommand(task))
}

func bindPolicyCommand(task identity.JobACL) string {
	return fmt.Sprintf("muster acl binding-rule create -method %s -bind-type policy -bind-name POLICY -selector 'value.nomad_namespace == %s and value.nomad_job_id == %s'",
		login.WorkloadMethod, selectorString(task.Namespace), selectorString(task.JobID))
}

// readsOf returns what a task reads from Consul and from variables, under names that the job gives literally.
func readsOf(namespace string, task *api.Task, calls []jobspec.TemplateCall) (reads []taskRead) {
	for _, call := range calls {
		if needs := needsOf(namespace, call); needs != nil {
			reads = append(reads, taskRead{fmt.Sprintf("%s %.200q in the template for %.200q", call.Function, call.Argument, call.Destination), needs})
		}
	}
	for _, block := range task.Secrets {
		in := jobspec.SecretSetting(block, "namespace", namespace)
		if block.Provider == jobspec.NomadSecrets && !strings.Contains(block.Path+in, "${") {
			reads = append(reads, taskRead{fmt.Sprintf("the secret %q", block.Name), []acl.Need{acl.VariableRead.At(in, strings.Trim(block.Path, "/ "))}})
		}
	}
	return reads
}

// needsOf returns the rights without which a call is refused, or finds its list empty.
func needsOf(namespace string, call jobspec.TemplateCall) []acl.Need {
	switch call.Function {
	case "key", "keyExists", "keyOrDefault":
		if key := partOf(dependency.KVGetQueryRe, call.Argument, "key"); key != "" {
			return []acl.Need{acl.KeyRead.On(key)}
		}
	case "ls", "safeLs", "tree", "safeTree":
		if prefix := strings.Trim(partOf(dependency.KVListQueryRe, call.Argument, "prefix"), "/"); prefix != "" {
			return []acl.Need{acl.KeyRead.Over(acl.Somewhere, prefix+"/")}
		}
	case "service", "connect":
		if name := partOf(dependency.HealthServiceQueryRe, call.Argument, "name"); name != "" {
			return []acl.Need{acl.ServiceRead.On(name), acl.NodeRead.Anywhere()}
		}
	case "caLeaf":
		if call.Argument != "" {
			return []acl.Need{acl.ServiceWrite.On(call.Argument)}
		}
	case "nomadVar", "nomadVarExists":
		argument := strings.Trim(strings.TrimSpace(call.Argument), "/")
		if path := partOf(dependency.NVGetQueryRe, argument, "path"); path != "" {
			return []acl.Need{acl.VariableRead.At(cmp.Or(partOf(dependency.NVGetQueryRe, argument, "namespace"), namespace), path)}
		}
	}
	return nil
}

// partOf returns a named part of a function's argument, by the template library's pattern, or "".
func partOf(pattern *regexp.Regexp, argument, name string) string {
	if parts := pattern.FindStringSubmatch(argument); parts != nil {
		return parts[pattern.SubexpIndex(name)]
	}
	return ""
}

// upstreamWarnings names the upstreams that intentions refuse. As with `intention check`, that takes read on the destination.
func (svc *Service) upstreamWarnings(r *route.Request, spec *api.Job) (warnings []string) {
	if svc.Intentions == nil {
		return nil
	}
	for _, group := range spec.TaskGroups {
		for service := range jobspec.Services(group) {
			source, whole := jobspec.KnownName(spec, group, service).FixedPrefix()
			for _, upstream := range jobspec.Upstreams(service) {
				name := upstream.DestinationName
				if !whole || upstream.DestinationType == "prepared_query" || strings.Contains(name, "${") || len(warnings) == maxNamed {
					continue
				}
				if !r.Caller.Authorizer.Allows(acl.ServiceRead.Over(acl.AnyCase, name)) {
					warnings = append(warnings, fmt.Sprintf("not checked: whether intentions let %q reach %q, which takes %s", source, name, acl.ServiceRead.On(name)))
					continue
				}
				refused, toAllow := svc.Intentions(r.State, source, name)
				if !refused {
					continue
				}
				if !r.Caller.Authorizer.Allows(acl.IntentionRead.Over(acl.AnyCase, name)) { // the commands would show which intentions there are
					toAllow = "muster intention create -allow -replace " + shell.Quote(source) + " " + shell.Quote(name)
				}
				warnings = append(warnings, fmt.Sprintf("group %q: no intention allows the service %q to reach its upstream %q. To allow it:\n  %s", *group.Name, source, name, toAllow))
			}
		}
	}
	return warnings
}
