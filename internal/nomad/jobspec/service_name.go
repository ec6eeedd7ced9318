package jobspec

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

const (
	metaPrefix = "NOMAD_META_"
	// A name that uses a longer value, or on a larger meta, is left to the node. That bounds the work for each service.
	maxKnownValue = 256
	maxKnownMeta  = 1024
)

// unfitForVariable matches what a node replaces with _ in a variable's name.
var unfitForVariable = regexp.MustCompile(`[^a-zA-Z0-9_.]`)

// A ServiceName is a service's name in which each remaining ${...} can only be worked out on a node.
type ServiceName string

// FixedPrefix returns the start of the name that is certain, and whether that is all of it.
func (n ServiceName) FixedPrefix() (prefix string, whole bool) {
	if at := interpolation.FindStringIndex(string(n)); at != nil {
		return string(n[:at[0]]), false
	}
	return string(n), true
}

// WithPlaceholders returns the name with <x> in place of each ${x}, for a reader to fill in.
func (n ServiceName) WithPlaceholders() string {
	return interpolation.ReplaceAllStringFunc(string(n), func(written string) string { return "<" + variableIn(written) + ">" })
}

func variableIn(written string) string { return written[len("${") : len(written)-len("}")] }

// KnownName returns a service's name with every ${...} filled in whose value is known when its prepared job is submitted.
func KnownName(job *api.Job, group *api.TaskGroup, s *api.Service) ServiceName {
	scope := serviceScope{job, group, new(api.Task)}
	if i := slices.IndexFunc(group.Tasks, func(t *api.Task) bool { return t.Name == s.TaskName }); i >= 0 {
		scope.task = group.Tasks[i]
	}
	return ServiceName(fillIn(s.Name, scope.variable))
}

// fillIn replaces each ${...} whose value is known.
func fillIn(text string, lookUp func(variable string) (value string, known bool)) string {
	return interpolation.ReplaceAllStringFunc(text, func(written string) string {
		if value, known := lookUp(variableIn(written)); known {
			return value
		}
		return written
	})
}

// A serviceScope is where a service's variables come from. Its task is empty if the service has none.
type serviceScope struct {
	job   *api.Job
	group *api.TaskGroup
	task  *api.Task
}

// variable returns a variable's value, if that is known at submission. It follows the order in which a node builds a task's environment.
func (s serviceScope) variable(name string) (value string, known bool) {
	_, inEnv := s.task.Env[name]
	sets := func(t *api.Template) bool { return *t.Envvars && strings.Contains(*t.EmbeddedTmpl, name+"=") }
	switch {
	case inEnv || slices.ContainsFunc(s.task.Templates, sets):
		return "", false
	case strings.HasPrefix(name, metaPrefix):
		return s.meta(strings.TrimPrefix(name, metaPrefix))
	}
	return s.builtinVariable(name)
}

func (s serviceScope) builtinVariable(name string) (value string, known bool) {
	isParent := s.job.IsPeriodic() || s.job.IsParameterized() // a child has a name of its own
	switch name {
	case "NOMAD_NAMESPACE":
		return *s.job.Namespace, true
	case "NOMAD_GROUP_NAME":
		return *s.group.Name, true
	case "NOMAD_TASK_NAME":
		return s.task.Name, s.task.Name != ""
	case "NOMAD_JOB_ID":
		return *s.job.ID, !isParent
	case "NOMAD_JOB_NAME":
		return *s.job.Name, !isParent
	}
	return "", false
}

// meta returns the value of NOMAD_META_name. A key is found as written and, failing that, in upper case.
func (s serviceScope) meta(name string) (value string, known bool) {
	var dispatched []string
	if s.job.IsParameterized() {
		dispatched = slices.Concat(s.job.ParameterizedJob.MetaRequired, s.job.ParameterizedJob.MetaOptional)
	}
	if len(dispatched)+len(s.job.Meta)+len(s.group.Meta)+len(s.task.Meta) > maxKnownMeta {
		return "", false
	}
	values := map[string]string{}
	maps.Copy(values, s.job.Meta)
	for _, key := range dispatched {
		values[key] = "${" + metaPrefix + name + "}"
	}
	maps.Copy(values, s.group.Meta)
	maps.Copy(values, s.task.Meta)

	var asWritten, inUpperCase []string
	for key, value := range values {
		if unfitForVariable.ReplaceAllString(key, "_") == name {
			asWritten = append(asWritten, value)
		} else if unfitForVariable.ReplaceAllString(strings.ToUpper(key), "_") == name {
			inUpperCase = append(inUpperCase, value)
		}
	}
	found := asWritten
	if found == nil {
		found = inUpperCase
	}
	if len(found) != 1 || len(found[0]) > maxKnownValue { // of several, a node may take any
		return "", false
	}
	return fillIn(found[0], s.builtinVariable), true
}
