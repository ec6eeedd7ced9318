// Package scheduler decides where allocations run.
//
// Deciding is a pure function from a snapshot and a job to a plan. A planner compares
// what the job asks for with the allocations that it has (reconcile.go and system.go), and
// a placer finds a node for each that is missing (place.go): one that is feasible (feasible.go),
// has the resources and the claims free (claims.go), and scores best (score.go).
// The plan is a command, which Apply refuses whole unless it still fits (plan.go).
//
// The leader runs one loop (loop.go). Each round plans many jobs against one
// clusterView, so that they see each other's choices, and commits the plans together.
// No two planners ever compete for a node.
//
// Explain (explain.go) makes a plan that is never committed, and says in full why a group finds no node.
//
// An allocation holds its resources and claims from its placement until it is told to stop or
// ends. A node starts a new allocation only once the stopping ones that it displaces have gone.
package scheduler
