package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/server/state"
)

func TestPlanDrain(t *testing.T) {
	half := task("one", 100, 400)
	for name, c := range map[string]struct {
		others       []state.Node
		before       func(*fixture) // while a is the only node
		ignoreSystem bool
		want         string
	}{
		"an idle node": {before: func(*fixture) {}},
		"the last node": {
			before: func(f *fixture) { f.run("shop", "", small) },
			want:   "shop.web[0] stranded no-nodes",
		},
		"room for each, but not for both": {
			others: nodes(node("b", func(n *api.Node) { n.NodeResources.Memory.MemoryMB = 500 })),
			before: func(f *fixture) { f.run("minor", "", half); f.run("shop", "priority = 70", half) },
			want:   "minor.web[0] stranded memory,shop.web[0] moves b",
		},
		"one port": {
			others: nodes(node("b")),
			before: func(f *fixture) { f.run("shop", "", onPort(80)+small) },
			want:   "shop.web[0] moves b",
		},
		"its own place in a rack": {
			others: nodes(node("b", meta("rack", "r1"))),
			before: func(f *fixture) { f.run("shop", "", block("constraint", `distinct_property = "${meta.rack}"`)+small) },
			want:   "shop.web[0] moves b",
		},
		"a closed node": {
			others: nodes(node("b", ineligible)),
			before: func(f *fixture) { f.run("shop", "", count(2)+small) },
			want:   "shop.web[0] stranded nodes-ineligible,shop.web[1] stranded nodes-ineligible",
		},
		"system and batch": {
			before: func(f *fixture) { f.run("logs", systemJob, small); f.run("report", `type = "batch"`, small) },
			want:   "logs.web[0] stops,report.web[0] finishes",
		},
		"ignore system": {
			before: func(f *fixture) { f.run("logs", systemJob, small) }, ignoreSystem: true,
			want: "logs.web[0] stays",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			apply(f, putNode, node("a", meta("rack", "r1")))
			c.before(f)
			for _, n := range c.others {
				apply(f, putNode, n)
			}
			plan := planDrain(f.store.Snapshot(), "a", c.ignoreSystem, func(acl.Need) bool { return true })
			var got []string
			for _, a := range plan.Allocations {
				line := fmt.Sprint(a.Name, " ", a.Outcome, " ", a.Target)
				for _, finding := range a.Findings {
					line += string(finding.Cause)
				}
				got = append(got, strings.TrimSpace(line))
			}
			if list(got...) != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			hidden := planDrain(f.store.Snapshot(), "a", c.ignoreSystem, func(need acl.Need) bool { return need.Permission != acl.ReadJob })
			if len(hidden.Allocations) > 0 || hidden.Hidden != len(got) || hidden.HiddenStranded != strings.Count(c.want, "stranded") {
				t.Errorf("without read-job: %+v", hidden)
			}
		})
	}
}
