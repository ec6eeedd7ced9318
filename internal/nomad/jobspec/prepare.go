// Package jobspec reads, checks and compares jobs. Parse turns a job file into
// an *api.Job, Prepare makes any job fit to store, and Diff says what changed
// between two prepared ones.
package jobspec

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// Limits are the bounds that an operator may set.
type Limits struct {
	DefaultPriority int `key:"job_default_priority" json:"JobDefaultPriority"`
	MaxPriority     int `key:"job_max_priority" json:"JobMaxPriority"`
	// MaxCount bounds the allocations of all a job's groups together. 0 stands for highestMaxCount.
	MaxCount int `key:"job_max_count" json:"JobMaxCount"`
}

const highestMaxCount = 1_000_000

var (
	// DefaultLimits are Nomad's.
	DefaultLimits = Limits{DefaultPriority: 50, MaxPriority: 100, MaxCount: 50_000}
	// NoLimits are for checking a job without knowing the servers' settings.
	NoLimits = Limits{DefaultPriority: DefaultLimits.DefaultPriority, MaxPriority: math.MaxInt32, MaxCount: math.MaxInt32}
)

const (
	maxFaults = 50     // faults, and warnings, in one answer
	maxBlocks = 50_000 // blocks in a job
	maxList   = 1000   // blocks of one kind in one place
)

// Prepare fills a job's defaults in place and checks it. The error is Faults.
// Preparing a prepared job changes nothing.
//
// Afterwards no list holds nil, and every setting that has a default is set.
// A job's update, migrate and reschedule blocks have been merged into its
// groups, a group's restart into its tasks, and a service's check_restart into
// its checks: read them there. Fields that the server sets keep their values,
// though nil may become a pointer to zero.
func Prepare(job *api.Job, limits Limits) (warnings []string, err error) {
	if job == nil {
		return nil, Faults{{Cause: "the job is missing"}}
	}
	limits.MaxCount = cmp.Or(limits.MaxCount, highestMaxCount)

	top := place{report: &report{}}
	if top.survey(job, false) {
		if top.faults != nil {
			// To find the other faults too, go on with a copy that lacks what was refused.
			job = Clone(job)
			place{report: &report{}}.survey(job, true)
		}
		top.foreignProxies(job)
		fillJob(job, limits)
		top.job(job, limits)
	}
	if len(top.faults) > 0 {
		return top.warnings.Lines(), top.faults
	}
	return top.warnings.Lines(), nil
}

type report struct{ faults, warnings Faults }

// A place is a block or setting of the job being checked, named as in a job file.
type place struct {
	*report
	path []string
}

func (p place) in(steps ...string) place { return place{p.report, slices.Concat(p.path, steps)} }

// nth is the place of an unlabelled block, given its index among its kind.
func (p place) nth(kind string, i int) place { return p.in(kind, strconv.Itoa(i+1)) }

func (p place) fail(format string, args ...any) { p.faults.add(p.path, format, args) }
func (p place) warn(format string, args ...any) { p.warnings.add(p.path, format, args) }

// need reports a fault in setting unless ok. The cause continues the setting's name.
func (p place) need(ok bool, setting, format string, args ...any) {
	if !ok {
		p.in(setting).fail(setting+" "+format, args...)
	}
}

func (p place) oneOf(setting, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		p.need(false, setting, "must be one of %s, not %q", strings.Join(choices, ", "), value)
	}
}

func atLeast[T cmp.Ordered](p place, setting string, value, least T) {
	if value < least {
		p.need(false, setting, "must be at least %v, not %v", least, value)
	}
}

func within[T cmp.Ordered](p place, setting string, value, least, most T, unit string) {
	if value < least {
		p.need(false, setting, "must be at least %v%s, not %v", least, unit, value)
	} else if value > most {
		p.need(false, setting, "must be at most %v%s, not %v", most, unit, value)
	}
}

// A roll holds the names met so far among blocks of one kind.
type roll map[string]bool

func (r roll) repeats(name string) bool {
	seen := r[name]
	r[name] = true
	return seen
}

func (f *Faults) add(path []string, format string, args []any) {
	switch {
	case len(*f) < maxFaults:
		*f = append(*f, Fault{Path: path, Cause: clip(fmt.Sprintf(format, args...), 500)})
	case len(*f) == maxFaults:
		*f = append(*f, Fault{Cause: fmt.Sprintf("and more after these %d", maxFaults)})
	}
}

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// value is what p points to, or zero.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// Canonicalize fills in the client library's defaults and checks nothing, for a
// job that is only being shown. It fails on one with a null in a list.
func Canonicalize(job *api.Job) error {
	top := place{report: &report{}}
	if !top.survey(job, false) {
		return top.faults
	}
	job.Canonicalize()
	return nil
}
