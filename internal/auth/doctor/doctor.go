// Package doctor finds the faults that clusters commonly have, and says how to mend them.
//
// Examine turns one agent's Facts into a Report, and Diagnose turns a Survey of
// the reports into a Result. Both are pure. Service carries the reports between agents.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Check is one kind of fault.
type Check string

// The checks.
const (
	Quorum            Check = "quorum"
	Replication       Check = "replication"
	Certificate       Check = "certificate"
	DefaultToken      Check = "default-token"
	DNSToken          Check = "dns-token"
	DeadToken         Check = "dead-token"
	StuckRegistration Check = "stuck-registration"
	JobRights         Check = "job-rights"
	NoTLS             Check = "no-tls"
	Node              Check = "node"
	StuckAllocation   Check = "stuck-allocation"
	CrashLoop         Check = "crash-loop"
	Backup            Check = "backup"
	Versions          Check = "versions"
)

// Checks lists every Check, in the order of a Result.
var Checks = []Check{Quorum, Replication, Certificate, DefaultToken, DNSToken, DeadToken, StuckRegistration, JobRights, NoTLS, Node, StuckAllocation, CrashLoop, Backup, Versions}

// A Finding is a fault or, with no Remedy, a remark. It holds no secret. Its text
// leaves out the agent's name where it can, so that the same fault on many agents is one Finding.
type Finding struct {
	Check    Check `json:",omitempty"` // empty for a remark about several checks
	Problem  string
	Remedy   string   `json:",omitempty"`
	Decision string   `json:",omitempty"` // the ID of a decision on the first of Agents
	Service  string   `json:",omitempty"` // the name of the service that a StuckRegistration concerns
	Agents   []string `json:",omitempty"` // empty if it is of the whole cluster
}

// An Outcome is what came of some checks.
type Outcome struct {
	Findings []Finding
	// Unchecked is what could not be found out. With any, no findings does not mean no faults.
	Unchecked []Finding
	// Notes are checks that did not apply.
	Notes []Finding
}

func (o *Outcome) find(check Check, problem, remedy string) {
	o.Findings = append(o.Findings, Finding{Check: check, Problem: problem, Remedy: remedy})
}

func (o *Outcome) skip(check Check, problem string, agents ...string) {
	o.Unchecked = append(o.Unchecked, Finding{Check: check, Problem: problem, Agents: agents})
}

func (o *Outcome) lists() []*[]Finding { return []*[]Finding{&o.Findings, &o.Unchecked, &o.Notes} }

// Ignore drops the findings of those checks.
func (o *Outcome) Ignore(checks ...Check) {
	for _, list := range o.lists() {
		*list = slices.DeleteFunc(*list, func(f Finding) bool { return slices.Contains(checks, f.Check) })
	}
}

// merged returns each finding once, with all its agents, in the order of Checks.
func merged(findings []Finding) []Finding {
	type findingKey struct {
		check                    Check
		problem, remedy, service string
	}
	all, index := []Finding{}, map[findingKey]int{}
	for _, f := range findings {
		key := findingKey{f.Check, f.Problem, f.Remedy, f.Service}
		if i, seen := index[key]; seen {
			all[i].Agents = append(all[i].Agents, f.Agents...)
		} else {
			f.Agents = slices.Clone(f.Agents)
			index[key] = len(all)
			all = append(all, f)
		}
	}
	for i := range all {
		slices.Sort(all[i].Agents)
		all[i].Agents = slices.Compact(all[i].Agents)
	}
	slices.SortStableFunc(all, func(a, b Finding) int {
		return cmp.Compare(slices.Index(Checks, a.Check), slices.Index(Checks, b.Check))
	})
	return all
}

const maxNamed = 10

// ListSome lists the first few names, and counts the rest.
func ListSome(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}
