package nodeapi

import (
	"context"
	"net/http"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
)

// ServicesPath is where a node replaces its allocations' registrations in Nomad's own service catalog.
const ServicesPath = "/v1/muster/node/services"

// MaxAllocServices is the most allocations that one call of ReplaceServices takes.
const MaxAllocServices = 256

// A ServiceInstance is what a node says of one registration. The servers know the rest.
type ServiceInstance struct {
	ID      string // starts with ServiceIDPrefix
	Name    string
	Tags    []string
	Address string
	Port    int
}

// ServiceIDPrefix starts the ID of each of an allocation's instances, so that no node can overwrite another's.
func ServiceIDPrefix(allocID string) string { return "_nomad-task-" + allocID + "-" }

var validServiceName = pattern.New(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?$`)

// CheckServiceName refuses a name that no service may have.
func CheckServiceName(name string) error {
	if !validServiceName.MatchString(name) {
		return wire.BadRequest("a service's name must be 1 to 63 letters, digits and dashes, with no dash at either end, not %.80q", name)
	}
	return nil
}

// AllocServices are all the instances of one allocation.
type AllocServices struct {
	AllocID   string
	Instances []ServiceInstance
}

// ReplaceServices sets the instances of some allocations on the node. Allocations that have ended keep none.
func ReplaceServices(ctx context.Context, servers *link.Link, updates []AllocServices) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: ServicesPath, Body: updates}, nil)
	return err
}
