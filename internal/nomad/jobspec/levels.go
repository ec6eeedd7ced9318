package jobspec

import (
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// A node of feature level 1 refuses or misreads these settings of docker.
func init() {
	dockerFeature("a pids_limit of -1", "pids_limit", func(text string) bool { return strings.HasPrefix(text, "-") })
	dockerFeature("a seccomp profile in a file", "security_opt", func(text string) bool { return SeccompFile(text) != "" })
	dockerFeature("a consistency option in volumes", "volumes", func(text string) bool {
		options := strings.Split(text[strings.LastIndex(text, ":")+1:], ",")
		return slices.ContainsFunc(options, func(option string) bool { return slices.Contains(consistencies, option) })
	})
}

// dockerFeature declares that a docker task needs level 2 if used accepts its setting with that key, or an item of it.
func dockerFeature(name, key string, used func(text string) bool) {
	store.NewFeature(store.Level2, name, func(task api.Task) bool {
		if task.Driver != DockerDriver || task.Config[key] == nil {
			return false
		}
		r := configReader{checker: checker{report: &report{}}}
		value := reflect.ValueOf(task.Config[key])
		if value.Kind() == reflect.Slice {
			return slices.ContainsFunc(r.scalars(key, value), used)
		}
		return used(r.scalar(key, value))
	})
}
