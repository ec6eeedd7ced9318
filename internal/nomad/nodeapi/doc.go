// Package nodeapi is the protocol between a Nomad client and the servers: the paths,
// the messages, and the calls that a client makes. The handlers are under nomad/server.
//
// Each call is an HTTP request over a link.Link, which carries the node's ID and secret.
// Clients and servers of different versions talk to each other, and some of the messages
// are stored in Raft or in the client's journal, so their field names must not change.
package nodeapi
