package jobspec

import (
	"maps"
	"math"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// The drivers that isolate their tasks.
const (
	ExecDriver   = "exec"
	JavaDriver   = "java"
	DockerDriver = "docker"
)

// Confined reports whether a driver gives its tasks a file system of their own, with /alloc, /local and /secrets.
func Confined(driver string) bool {
	return driver == ExecDriver || driver == JavaDriver || InContainer(driver)
}

// confinedDriver checks the config of a task whose driver is Confined.
func (p checker) confinedDriver(group *api.TaskGroup, task *api.Task) {
	config := configReader{checker: p.in("config"), what: task.Driver, atSubmission: true}
	switch task.Driver {
	case ExecDriver:
		config.exec(task.Config)
	case JavaDriver:
		config.java(task.Config)
	case PodmanDriver:
		config.podmanInGroup(group, task, config.podman(task.Config))
	default:
		config.dockerInGroup(group, task, config.docker(task.Config))
	}
}

// A configReader reads one block of a driver's config into typed fields. Its
// messages quote only the values that a caller passes to them, since a value may be a password.
type configReader struct {
	checker
	what         string // the name of the block or driver, for messages
	atSubmission bool   // at submission, when a text may still hold a run-time value
}

// decodeConfig reads a config whose run-time values are filled in. The error is Faults.
func decodeConfig[T any](driver string, config map[string]any, read func(configReader, map[string]any) T) (T, error) {
	r := configReader{checker: checker{report: &report{}}, what: driver}
	decoded := read(r, config)
	if r.faults == nil {
		return decoded, nil
	}
	return *new(T), r.faults
}

// hasRuntimeValue reports whether text holds a ${...} that a node has yet to fill in, so that it cannot be checked.
func (r configReader) hasRuntimeValue(text string) bool {
	return r.atSubmission && strings.Contains(text, "${")
}

// targets say where each key goes: to a pointer, to a function that takes each of its blocks, or to an unsupported.
type targets map[string]any

// A Limit is a count, or NoLimit.
type Limit int64

// NoLimit is how Docker spells the absence of a limit.
const NoLimit = -1

// An OOMScoreAdj makes the kernel more or less likely to kill a process when memory is short.
type OOMScoreAdj int

// MaxOOMScoreAdj is the highest, and its negative the lowest.
const MaxOOMScoreAdj = 1000

// readApart is the target of a key that another function reads.
type readApart struct{}

// oneBlock takes a block that may not repeat.
type oneBlock func(configReader, map[string]any)

func (r configReader) read(config map[string]any, into targets) {
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if target, known := into[key]; !known {
			r.in(key).fail("%s has no setting %q%s", r.what, key, suggest(key, slices.Sorted(maps.Keys(into))))
		} else if v := reflect.ValueOf(config[key]); v.IsValid() {
			r.store(key, v, target)
		}
	}
}

func (r configReader) store(key string, v reflect.Value, target any) {
	parse := func(want string, parse func(string) error) {
		if text := r.scalar(key, v); text != "" && !r.hasRuntimeValue(text) {
			err := parse(text)
			r.need(err == nil, key, "must be %s", want)
		}
	}
	inner := configReader{r.in(key), key, r.atSubmission}
	switch to := target.(type) {
	case *string:
		*to = r.scalar(key, v)
	case *[]string:
		*to = append([]string{}, r.scalars(key, v)...)
	case *bool:
		parse("true or false", func(text string) (err error) {
			*to, err = strconv.ParseBool(text)
			return err
		})
	case *int64:
		parse("a whole number", func(text string) (err error) {
			*to, err = strconv.ParseInt(text, 10, 64)
			return err
		})
		within(r.checker, key, *to, 0, math.MaxInt64, "")
	case *Limit:
		parse("a whole number, or -1 for no limit", func(text string) error {
			n, err := strconv.ParseInt(text, 10, 64)
			*to = Limit(n)
			return err
		})
		within(r.checker, key, int64(*to), NoLimit, math.MaxInt64, "")
	case *OOMScoreAdj:
		parse("a whole number", func(text string) error {
			n, err := strconv.Atoi(text)
			*to = OOMScoreAdj(n)
			return err
		})
		r.need(-MaxOOMScoreAdj <= *to && *to <= MaxOOMScoreAdj, key, "must be from -1000 to 1000")
	case *time.Duration:
		parse(`a duration, such as "5m"`, func(text string) (err error) {
			*to, err = time.ParseDuration(text)
			return err
		})
		atLeast(r.checker, key, *to, 0)
	case *Capabilities:
		for _, name := range r.scalars(key, v) {
			var one Capabilities
			err := one.UnmarshalText([]byte(name))
			r.need(err == nil || r.hasRuntimeValue(name), key, "has %q, which is not a Linux capability", name)
			*to |= one
		}
	case *map[string]string:
		*to = map[string]string{}
		for _, block := range r.blocks(key, v) {
			for name, value := range block {
				(*to)[name] = r.scalar(key, reflect.ValueOf(value))
			}
		}
	case oneBlock:
		blocks := r.blocks(key, v)
		r.need(len(blocks) <= 1, key, "may be given only once")
		if len(blocks) > 0 {
			to(inner, blocks[0])
		}
	case func(configReader, map[string]any):
		for _, block := range r.blocks(key, v) {
			to(inner, block)
		}
	case unsupported:
		if isSet(v) && (to.harmless == nil || !to.harmless(text(v))) {
			to.report(r.in(key), key)
		}
	case readApart:
	default:
		panic("jobspec: no way to read " + key)
	}
}

// isSet reports whether a setting has a value that is neither zero nor empty.
func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() > 0
	}
	return v.IsValid() && !v.IsZero()
}

// blocks takes a list of maps, as a job file gives, or one map, as JSON may.
func (r configReader) blocks(key string, v reflect.Value) (blocks []map[string]any) {
	items, isList := v.Interface().([]any)
	if !isList {
		items = []any{v.Interface()}
	}
	if len(items) > maxList {
		r.need(false, key, "may be given at most %d times", maxList)
		return nil
	}
	for _, item := range items {
		block, ok := item.(map[string]any)
		r.need(ok, key, "must be a block")
		if ok {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// choice checks a text that may be left out.
func (r configReader) choice(key, value string, choices ...string) {
	if value != "" && !r.hasRuntimeValue(value) {
		r.oneOf(key, value, choices...)
	}
}

// absolute checks a path that may be left out.
func (r configReader) absolute(key, value string) {
	r.need(value == "" || path.IsAbs(value) || r.hasRuntimeValue(value), key, "must be an absolute path, not %q", value)
}
