package aclapi

import (
	"net/http"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// maxRulesBody leaves room for the longest policy after JSON has escaped it.
const maxRulesBody = 2*acl.MaxPolicySize + 1<<16

// A Handler is a route's Handle function.
type Handler = func(*route.Request) (any, error)

// The Needs of routes that read ACL objects, and of those that write them.
var (
	NeedsRead  = []acl.Need{acl.ACLRead.Need()}
	NeedsWrite = []acl.Need{acl.ACLWrite.Need()}
)

// ErrDisabled is the Consul API's answer to an ACL request while ACLs are off.
var ErrDisabled = error(&wire.Error{Status: http.StatusUnauthorized, Message: "ACL support disabled", Code: wire.ACLsDisabled})

// ErrNomadDisabled is the Nomad API's.
var ErrNomadDisabled = error(&wire.Error{Status: http.StatusBadRequest, Message: "ACL support disabled", Code: wire.ACLsDisabled})

// Disable makes the agent that is asked answer each of the routes with err, at once.
func Disable(routes []route.Route, err error) {
	for i := range routes {
		routes[i].Runs = route.OnAgent
		routes[i].Watch = nil
		routes[i].Handle = func(*route.Request) (any, error) { return nil, err }
	}
}

// Writing returns a route that needs acl:write.
func Writing(pattern, doc string, handle Handler) route.Route {
	return route.Route{Pattern: pattern, Doc: doc, Needs: NeedsWrite, MaxBody: maxRulesBody, Handle: handle}
}

// Deleting returns a handler that runs command with the path's {id}.
func Deleting(command store.Command[string, bool]) Handler {
	return func(r *route.Request) (any, error) { return command.Run(r.Context(), r, r.PathValue("id")) }
}

// ImportedID returns the ID that an import route gives to the object that it creates. It is empty on any other route.
func ImportedID(r *route.Request) string { return r.PathValue("imported") }

// TargetID returns the ID of the object that a request writes: the path's, or else a fresh one.
// It also reports whether the request updates an existing object.
func TargetID(r *route.Request, inBody string) (id string, update bool, err error) {
	id = r.PathValue("id")
	switch {
	case ImportedID(r) != "":
		return ImportedID(r), false, nil
	case id == "" && inBody != "":
		return "", false, wire.BadRequest("Cannot specify the ID when creating: the server picks it")
	case id == "":
		return uuid.NewString(), false, nil
	case inBody != "" && inBody != id:
		return "", false, wire.BadRequest("The ID in the URL and the one in the body do not match")
	}
	return id, true, nil
}
