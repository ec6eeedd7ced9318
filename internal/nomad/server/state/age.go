package state

import (
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// These hold each namespace's rows in the order of its list, by store.Key(namespace, Age(CreateIndex)).
var (
	AllocsByAge      = store.NewIndex(Allocs, func(a *Alloc) []string { return byAge(a.Job.Namespace, a.CreateIndex) })
	EvalsByAge       = store.NewIndex(Evals, func(e *api.Evaluation) []string { return byAge(e.Namespace, e.CreateIndex) })
	DeploymentsByAge = store.NewIndex(Deployments, func(d *Deployment) []string { return byAge(d.Namespace, d.CreateIndex) })
)

const agePadding = "00000000000000000000"

// AgeLength is the length of every Age.
const AgeLength = len(agePadding)

// Age returns an index in decimal, padded so that the texts sort as the numbers do.
func Age(createIndex uint64) string {
	digits := strconv.FormatUint(createIndex, 10)
	return agePadding[len(digits):] + digits
}

func byAge(namespace string, createIndex uint64) []string {
	return []string{store.Key(namespace, Age(createIndex))}
}
