package nomadcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

// maxMatches is how many rows a search by prefix asks for.
const maxMatches = 20

var (
	errNoMatch = errors.New("found") // It ends messages such as "no job with prefix or ID "x" found".
	uuidPrefix = regexp.MustCompile(`^[0-9a-f][0-9a-f-]{1,35}$`)
)

// A search finds the one row whose ID is, or else starts with, what the user typed.
type search[T any] struct {
	noun  string
	view  view[T]
	id    func(T) string
	fetch func(*api.QueryOptions) ([]T, *api.QueryMeta, error)
	query api.QueryOptions
}

func (s search[T]) find(c *call, prefix string) (found T, err error) {
	if prefix == "" {
		return found, fmt.Errorf("the %s's ID is empty", s.noun)
	}
	// What ACLs hid matters only if it may be what the user is looking for.
	var hidden command.Hidden
	s.query.Prefix = prefix
	s.query.PerPage = maxMatches
	matches, _, err := s.fetch(s.query.WithContext(hidden.Note(context.Background())))
	if err != nil {
		return found, err
	}
	if exact := slices.DeleteFunc(slices.Clone(matches), func(m T) bool { return s.id(m) != prefix }); len(exact) > 0 {
		matches = exact
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	c.Nomad.Warn(hidden)
	if len(matches) == 0 {
		return found, fmt.Errorf("no %s with prefix or ID %q %w", s.noun, prefix, errNoMatch)
	}
	var table strings.Builder
	s.view.print(&call{Call: &command.Call{Terminal: command.Terminal{Stdout: &table}}}, matches)
	return found, command.Failf("Prefix %q matched multiple %ss\n\n%s", prefix, s.noun, strings.TrimSpace(table.String()))
}

// uuid returns the whole ID for a prefix. Unless the user named a namespace, it looks in all.
func (s search[T]) uuid(c *call, prefix string) (string, error) {
	prefix = strings.ToLower(prefix)
	if !uuidPrefix.MatchString(prefix) {
		return "", fmt.Errorf("no %s with prefix or ID %q %w: an ID has at least two hexadecimal digits", s.noun, prefix, errNoMatch)
	}
	if len(prefix) == 36 {
		return prefix, nil
	}
	s.query.Namespace = cmp.Or(c.Nomad.Config.Namespace, api.AllNamespacesNamespace)
	found, err := s.find(c, prefix)
	if err != nil {
		return "", err
	}
	return s.id(found), nil
}

// withFullIDs returns a copy of c that prints whole IDs.
func (c *call) withFullIDs() *call {
	wide := *c
	wide.verbose = true
	return &wide
}

// jobID finds a job among those that pass filter, and makes the call use its namespace.
func (c *call) jobID(prefix, filter string) (string, error) {
	id := func(j *api.JobListStub) string { return j.ID }
	found, err := search[*api.JobListStub]{
		noun:  "job",
		view:  jobView(c),
		id:    id,
		fetch: c.api.Jobs().List,
		query: api.QueryOptions{Filter: filter},
	}.find(c, prefix)
	if statusOf(err) == http.StatusForbidden && !c.everyNamespace() {
		return prefix, nil // a token may act on a job without being allowed to list jobs
	}
	if err != nil {
		return "", err
	}
	c.useNamespace(found.Namespace)
	return found.ID, nil
}

// onJob returns an action on the job that the first argument names.
func onJob(run func(c *call, id string) error) action {
	return func(c *call) error {
		id, err := c.jobID(c.Arg(0), "")
		if err != nil {
			return err
		}
		return run(c, id)
	}
}

func (c *call) alloc(prefix string) (*api.Allocation, error) {
	allocs := c.api.Allocations()
	idOf := func(a *api.AllocationListStub) string { return a.ID }
	id, err := search[*api.AllocationListStub]{noun: "allocation", view: allocView(c.withFullIDs()), id: idOf, fetch: allocs.List}.uuid(c, prefix)
	if err != nil {
		return nil, err
	}
	a, _, err := allocs.Info(id, nil)
	if err == nil {
		c.useNamespace(a.Namespace)
	}
	return a, err
}

// allocOfJob picks at random one of a job's allocations, a running one if it can.
func (c *call) allocOfJob(prefix, group string) (*api.Allocation, error) {
	id, err := c.jobID(prefix, "")
	if err != nil {
		return nil, err
	}
	all, _, err := c.api.Jobs().Allocations(id, false, nil)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(a *api.AllocationListStub) bool { return group != "" && a.TaskGroup != group })
	if running := slices.DeleteFunc(slices.Clone(all), notRunning); len(running) > 0 {
		all = running
	} else if len(all) == 0 {
		return nil, fmt.Errorf("job %q has no such allocation", id)
	}
	return c.alloc(all[rand.N(len(all))].ID)
}

func notRunning(a *api.AllocationListStub) bool {
	return a.ClientStatus != api.AllocClientStatusRunning || a.DesiredStatus != api.AllocDesiredStatusRun
}

func (c *call) nodeID(prefix string) (string, error) {
	id := func(n *api.NodeListStub) string { return n.ID }
	return search[*api.NodeListStub]{noun: "node", view: nodeView(c.withFullIDs()), id: id, fetch: c.api.Nodes().List}.uuid(c, prefix)
}

func (c *call) evalID(prefix string) (string, error) {
	id := func(e *api.Evaluation) string { return e.ID }
	return search[*api.Evaluation]{noun: "evaluation", view: evalView(c.withFullIDs()), id: id, fetch: c.api.Evaluations().List}.uuid(c, prefix)
}

func (c *call) deployment(prefix string) (*api.Deployment, error) {
	deployments := c.api.Deployments()
	idOf := func(d *api.Deployment) string { return d.ID }
	id, err := search[*api.Deployment]{noun: "deployment", view: deploymentView(c.withFullIDs()), id: idOf, fetch: deployments.List}.uuid(c, prefix)
	if err != nil {
		return nil, err
	}
	d, _, err := deployments.Info(id, nil)
	if err == nil {
		c.useNamespace(d.Namespace)
	}
	return d, err
}

var anyStatus = &command.Command{
	Name:     "status",
	Args:     "[ID]",
	Summary:  "Describe the job, allocation, node, deployment or evaluation with this ID, or list jobs",
	Examples: []string{"shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(verbose, func(*command.Flags) action {
		return func(c *call) error {
			if c.Arg(0) == "" {
				return jobView(c).list(c, c.api.Jobs().List)
			}
			var refusal error
			for _, describe := range []action{onJob(jobReport{}.print), allocReport{}.print, nodeReport{}.print, printDeployment, printEval} {
				err := describe(c)
				if status := statusOf(err); status == http.StatusForbidden {
					refusal = cmp.Or(refusal, err)
				} else if !errors.Is(err, errNoMatch) && status != http.StatusNotFound {
					return err
				}
			}
			return cmp.Or(refusal, fmt.Errorf("nothing with prefix or ID %q %w", c.Arg(0), errNoMatch))
		}
	}),
}
