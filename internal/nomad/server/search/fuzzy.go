package search

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
)

const (
	minText         = 2
	maxText         = 256
	maxFuzzyMatches = 100 // of each context
	// The search of one kind ends after this many names, or this many that match.
	maxCompared = 250_000
	maxRanked   = 10_000
)

// searchedByID kinds are searched by the start of their IDs.
var searchedByID = []contexts.Context{contexts.Evals, contexts.Deployments, contexts.ScalingPolicies}

func fuzzy(r *route.Request) (any, error) {
	q, err := parse(r)
	if err != nil {
		return nil, err
	} else if n := len(q.Text); n < minText || n > maxText {
		return nil, wire.BadRequest("fuzzy search query must be at least %d characters and at most %d, got %d", minText, maxText, n)
	}
	found := newReply[api.FuzzyMatch](r)
	for _, k := range q.kinds {
		if !slices.Contains(searchedByID, k.context) {
			found.Truncations[k.context] = q.rank(k, found.Matches)
			continue
		}
		var ids []string
		ids, found.Truncations[k.context] = q.firstIDs(k, q.Text)
		for _, id := range ids {
			found.Matches[k.context] = append(found.Matches[k.context], api.FuzzyMatch{ID: id})
		}
	}
	return found, nil
}

// rank adds the best matches among one kind to matches: the earliest in the name, then the shortest.
func (q *query) rank(k kind, matches map[contexts.Context][]api.FuzzyMatch) (truncated bool) {
	m := &matcher{text: strings.ToLower(q.Text)}
	if k.context == contexts.Jobs { // a job's groups and tasks need read-job, and its name only list-jobs
		inside := kind{permission: acl.ReadJob}
		q.r.FilterBy(inside.permission)
		q.r.FilterRequestedName(inside.needOver(acl.Tree, q.Namespace))
	}
	if k.context == contexts.Allocs {
		k.objects = q.allocsNamed(k, m.text)
	}
	for o := range q.visible(k, "") {
		truncated = m.compared >= maxCompared || len(m.hits) >= maxRanked
		if truncated {
			break
		}
		switch row := o.row.(type) {
		case *state.Job:
			spec := row.Current(q.r.State).Spec
			m.try(contexts.Jobs, *spec.Name, o.namespace, o.id)
			if q.r.Allows(acl.ReadJob.On(o.namespace)) {
				m.tryInside(spec)
			}
		case *state.Alloc:
			m.try(k.context, row.Name(), o.namespace, o.id)
		case *variable.Variable, *state.CSIVolume:
			m.try(k.context, o.id, o.namespace, o.id)
		case *state.HostVolume:
			m.try(k.context, row.Name, o.namespace, o.id)
		case *state.Node:
			m.try(k.context, row.Name, o.id)
		case *api.NodePool:
			m.try(k.context, o.id, o.id)
		default: // a namespace or a plugin
			m.try(k.context, o.id)
		}
	}
	slices.SortStableFunc(m.hits, func(a, b hit) int { return cmp.Or(a.at-b.at, len(a.ID)-len(b.ID), strings.Compare(a.ID, b.ID)) })
	for _, h := range m.hits {
		if len(matches[h.context]) < maxFuzzyMatches {
			matches[h.context] = append(matches[h.context], h.FuzzyMatch)
		} else {
			truncated = true
		}
	}
	return truncated
}

type hit struct {
	api.FuzzyMatch
	context contexts.Context
	at      int
}

type matcher struct {
	text     string // in lower case
	compared int
	hits     []hit
}

func (m *matcher) try(context contexts.Context, name string, scope ...string) {
	m.compared++
	if at := strings.Index(strings.ToLower(name), m.text); at >= 0 {
		m.hits = append(m.hits, hit{api.FuzzyMatch{ID: name, Scope: slices.Clone(scope)}, context, at})
	}
}

func (m *matcher) tryInside(spec *api.Job) {
	in := *spec.Namespace
	id := *spec.ID
	for _, group := range spec.TaskGroups {
		m.try(contexts.Groups, *group.Name, in, id)
		for _, service := range group.Services {
			m.try(contexts.Services, service.Name, in, id, *group.Name)
		}
		for _, task := range group.Tasks {
			m.try(contexts.Tasks, task.Name, in, id, *group.Name)
			for _, service := range task.Services {
				m.try(contexts.Services, service.Name, in, id, *group.Name, task.Name)
			}
			for key, context := range taskSettings {
				if value, ok := task.Config[key].(string); ok {
					m.try(context, value, in, id, *group.Name, task.Name)
				}
			}
		}
	}
}

var taskSettings = map[string]contexts.Context{"image": contexts.Images, "command": contexts.Commands, "class": contexts.Classes}
