package jobspec

import (
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// RawExec is the config block of a raw_exec task. Its texts may still hold
// run-time values such as ${NOMAD_PORT_http}.
type RawExec struct {
	Command       string
	Args          []string
	WorkDir       string
	DeniedEnvvars []string // globs
}

// DecodeRawExec reads a raw_exec task's config. The error is Faults.
func DecodeRawExec(config map[string]any) (RawExec, error) {
	decoded, faults := decodeRawExec(config)
	if faults != nil {
		return RawExec{}, faults
	}
	return decoded, nil
}

func decodeRawExec(config map[string]any) (c RawExec, _ Faults) {
	p := checker{report: &report{}}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		switch v := reflect.ValueOf(config[key]); key {
		case "command":
			c.Command = p.scalar(key, v)
		case "work_dir":
			c.WorkDir = p.scalar(key, v)
		case "args":
			c.Args = p.scalars(key, v)
		case "denied_envvars":
			c.DeniedEnvvars = p.scalars(key, v)
		case "cgroup_v1_override", "cgroup_v2_override", "oom_score_adj":
			if v.IsValid() && !v.IsZero() {
				lacks("this setting of raw_exec").report(p.in(key), key)
			}
		default:
			p.in(key).fail("raw_exec has no setting %q%s", key, suggest(key, []string{"command", "args", "work_dir", "denied_envvars"}))
		}
	}
	p.need(c.Command != "", "command", "is missing")
	p.need(c.WorkDir == "" || filepath.IsAbs(c.WorkDir) || strings.HasPrefix(c.WorkDir, "${"), "work_dir", "must be an absolute path, not %q", c.WorkDir)
	return c, p.faults
}

func (p checker) scalar(key string, v reflect.Value) string {
	v = concrete(v)
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		p.need(false, key, "has a list or block where text belongs")
		return ""
	}
	return text(v)
}

func (p checker) scalars(key string, v reflect.Value) (list []string) {
	if v.Kind() != reflect.Slice {
		p.need(!v.IsValid(), key, "must be a list")
		return nil
	}
	for _, item := range v.Seq2() {
		list = append(list, p.scalar(key, item))
	}
	return list
}
