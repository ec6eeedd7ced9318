// Package jobspec reads, checks and compares jobs. Parse turns a job file into
// an *api.Job, Prepare fills in a job's defaults and checks it,
// and Diff says what changed between two prepared jobs.
package jobspec

import (
	"cmp"
	"math"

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

	top := checker{report: &report{}}
	checkable := top.scan(job, false)
	if checkable {
		if top.faults != nil {
			// To find the other faults too, go on with a copy that lacks what was refused.
			job = Clone(job)
			checker{report: &report{}}.scan(job, true)
		}
		top.warnOfOtherProxies(job)
		top.warnOfIgnoredNetworks(job)
		fillJob(job, limits)
		top.job(job, limits)
		top.gatewayEntries(job)
		if !value(job.Stop) { // some tools stop a job by submitting it with Stop set
			top.templateSyntax(job)
		}
	}
	if len(top.faults) > 0 {
		return top.warnings.Lines(), top.faults
	}
	return top.warnings.Lines(), nil
}

// value is what p points to, or zero.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// Canonicalize fills in the client library's defaults and checks nothing, for a
// job that is only being shown. It fails on a job with a null in a list.
func Canonicalize(job *api.Job) error {
	top := checker{report: &report{}}
	checkable := top.scan(job, false)
	if !checkable {
		return top.faults
	}
	job.Canonicalize()
	return nil
}
