package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

const (
	batch     = `type = "batch"`
	system    = `type = "system"`
	healthy   = servertest.Healthy
	unhealthy = servertest.Unhealthy
)

var (
	task = servertest.Task
	one  = task(100, 100, "one")
	two  = task(100, 100, "two")
)

// start returns a cluster with the named nodes.
func start(t *testing.T, nodes ...string) *servertest.Cluster {
	t.Parallel()
	c := servertest.New(t)
	for _, name := range nodes {
		c.AddNode(name)
	}
	return c
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func listed(allocs []*state.Alloc, word func(*state.Alloc) string) string {
	var words []string
	for _, a := range allocs {
		words = append(words, word(a))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func nodesOf(allocs []*state.Alloc) string {
	return listed(allocs, func(a *state.Alloc) string { return a.NodeName })
}

// versionsOf words allocations as index:version, with a star on canaries.
func versionsOf(allocs []*state.Alloc) string {
	return listed(allocs, func(a *state.Alloc) string {
		return fmt.Sprintf("%d:v%d%s", a.Index, a.JobVersion, map[bool]string{true: "*"}[a.Canary])
	})
}

func last(allocs []*state.Alloc) *state.Alloc { return allocs[len(allocs)-1] }

func deployment(c *servertest.Cluster, id string) *api.Deployment {
	d, _, err := c.API.Jobs().LatestDeployment(id, nil)
	c.Must(err)
	return d
}

func info(c *servertest.Cluster, id string) *api.Job {
	j, _, err := c.API.Jobs().Info(id, nil)
	c.Must(err)
	return j
}

func stopJob(c *servertest.Cluster, id string, purge bool) {
	_, _, err := c.API.Jobs().Deregister(id, purge, nil)
	c.Must(err)
	c.Settle()
}

func meta(key, value string) func(*api.Node) { return func(n *api.Node) { n.Meta[key] = value } }

func block(name string, lines ...string) string {
	return "\n" + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func constraint(attribute, operator, value string) string {
	if value == "" {
		return block("constraint", fmt.Sprintf("attribute = %q\noperator = %q", attribute, operator))
	}
	return block("constraint", fmt.Sprintf("attribute = %q\noperator = %q\nvalue = %q", attribute, operator, value))
}
