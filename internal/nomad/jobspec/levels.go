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
	dockerFeature("an SELinux option in volumes", "volumes", func(text string) bool {
		options := strings.Split(text[strings.LastIndex(text, ":")+1:], ",")
		return slices.ContainsFunc(options, func(option string) bool { return slices.Contains(SELinuxLabels, option) })
	})
	for _, key := range []string{"memory_hard_limit", "volume_driver", "cpuset_cpus", "storage_opt", "oom_score_adj"} {
		store.NewFeature(store.Level2, key, func(task api.Task) bool {
			return task.Driver == DockerDriver && isSet(reflect.ValueOf(task.Config[key]))
		})
	}
}

// A node of feature level 1 runs every task on the host's network, and advertises the host's address.
func init() {
	store.NewFeature(store.Level2, "a network mode other than host", func(g api.TaskGroup) bool { return HasOwnNetwork(&g) })
	store.NewFeature(store.Level2, "a network's dns", func(g api.TaskGroup) bool { return Network(&g).DNS != nil })
	store.NewFeature(store.Level2, "ports under a task's resources", func(t api.Task) bool { return len(value(t.Resources).Networks) > 0 })
	usual := isOneOf("", AddressAuto, AddressHost)
	store.NewFeature(store.Level2, "a service's address_mode", func(s api.Service) bool { return !usual(s.AddressMode) })
	store.NewFeature(store.Level2, "a check's address_mode", func(c api.ServiceCheck) bool { return !usual(c.AddressMode) })
	store.NewFeature(store.Level2, "port_map", func(t api.Task) bool { return len(dockerNetworkOf(&t).PortMap) > 0 })
	for _, key := range dockerAddressKeys {
		dockerFeature(key, key, func(text string) bool { return text != "" })
	}
	dockerFeature("advertise_ipv6_address", "advertise_ipv6_address", func(text string) bool { return text != "false" })
}

// A node of feature level 1 pins no task to its cores.
func init() {
	store.NewFeature(store.Level2, "a task's cores", func(r api.Resources) bool { return value(r.Cores) > 0 })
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
