package guard

import (
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// An Effect is what ACLs did to a request.
type Effect string

// The effects.
const (
	Refused      Effect = "refused"
	Filtered     Effect = "filtered"
	UnknownToken Effect = "unknown-token"
	LoginRefused Effect = "login-refused"
	// ConnectionRefused is the work of intentions. The caller is the proxy that asked.
	ConnectionRefused Effect = "connection-refused"
)

// A Denial is a request that ACLs refused or shortened.
type Denial struct {
	API     wire.API
	Effect  Effect
	Caller  Caller
	Request string     // "PUT /v1/kv/app/db" or "DNS web.service.consul.", with no secret in it
	Needs   []acl.Need // what Caller.Authorizer refused; for a long list, the first few
	Reason  string     // for UnknownToken and LoginRefused
	Told    string     // what the reply said of it to whoever made the request
	Polling bool       // the request had wire.PollingHeader

	Connection *Connection // for ConnectionRefused
	At         time.Time   // if it was not just now
}

// A Connection is one between two services that the mesh refused.
type Connection struct {
	Source, Destination string
	Intention           string `json:",omitempty"` // the deny that decided, if one did
	Because, ToAllow    string
}

// A Recorder keeps denials for operators.
type Recorder interface {
	// Record stores d without blocking and returns the decision's ID.
	Record(d Denial) string
}
