package catalog

import (
	"encoding/json"
	"slices"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// UnknownKey implements route.Exacting. An agent takes checks within a service, and the catalog does not.
func (*Service) UnknownKey(folded string) error {
	if folded == "check" || folded == "checks" {
		return wire.BadRequest("The catalog takes Check and Checks beside Service, not within it")
	}
	return nil
}

// UnknownKey implements route.Exacting. An agent takes these at the top of a check, and the catalog does not.
func (*Check) UnknownKey(folded string) error {
	if slices.Contains([]string{"http", "tcp", "udp", "grpc", "ttl", "args", "scriptargs", "deregistercriticalserviceafter"}, folded) {
		return wire.BadRequest("The catalog takes a check's %q within Definition, and does not run it: an agent does, by /v1/agent/check/register", folded)
	}
	return nil
}

// A deregisterBody is the body of a deregistration. The IDs are as written, and nil if left out.
type deregisterBody struct {
	Node, Datacenter   string
	ServiceID, CheckID json.RawMessage
}

// A wholeNodeBody is a deregisterBody that names no instance or check.
type wholeNodeBody struct{ deregisterBody }

// nodeKeys are the folded keys of a node's row, and those that clients add to any request.
var nodeKeys = []string{"id", "address", "taggedaddresses", "meta", "nodemeta", "locality", "createindex", "modifyindex", "token", "writerequest"}

// UnknownKey implements route.Exacting: the key may have been meant to name an instance.
func (*wholeNodeBody) UnknownKey(folded string) error {
	if slices.Contains(nodeKeys, folded) {
		return nil
	}
	return wire.BadRequest("A deregistration has no field %.64q: give ServiceID or CheckID, or only Node to remove the whole node", folded)
}

// checkWholeNode refuses a deregistration with no ID that was probably not meant for the whole node.
// Typed clients send both IDs empty. A single empty ID is what an unset variable in a script leaves.
func checkWholeNode(r *route.Request) error {
	var body wholeNodeBody
	if err := r.Decode(&body); err != nil {
		return err
	}
	if (body.ServiceID == nil) != (body.CheckID == nil) {
		return wire.BadRequest("ServiceID or CheckID is empty: leave it out to remove the whole node")
	}
	return nil
}
