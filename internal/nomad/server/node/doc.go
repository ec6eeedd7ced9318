// Package node serves the machines that run allocations: it registers them, takes their heartbeats,
// and checks the secret by which each proves who it is. Their table is in package state.
package node
