// Package state is the scheduler's state machine: the tables, commands and hooks of jobs,
// evaluations, allocations and deployments, and the tables of the namespaces, node pools
// and nodes that they refer to. The routes and leader tasks are in the packages beside it.
//
// What a user submitted is a [JobVersion], which holds a prepared *api.Job. A [Job] is the
// small row that changes as its allocations do. An evaluation is a request that the scheduler
// look at a job again, and afterwards its record. An [Alloc] is one instance of a job's group
// on a node, and a [Deployment] is the rollout of one version of a job.
//
// The scheduler creates allocations and deployments. Everything that follows from a change,
// such as the next step of a deployment after a health report, or the loss of a down node's
// allocations, is applied by hooks in the same command. Only deadlines need a leader task.
package state
