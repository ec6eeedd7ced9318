package nodeapi

import (
	"context"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/store"
)

// MaxReports is the most reports that one call of SendReports takes.
const MaxReports = 256

// An AllocReport is all that a node has to say of one allocation. It may be sent again.
type AllocReport struct {
	ID          string
	Status      string // pending, running, complete, failed or lost
	Description string
	Tasks       TaskStates
	Network     *NetworkStatus `json:",omitempty" cbor:",omitempty" level:"2"`
	// Healthy is the allocation's health as part of DeploymentID, once its HealthPolicy has decided it.
	Healthy      *bool
	HealthTime   time.Time
	DeploymentID string
	// MainTags says that the allocation is no canary, and that its services are listed accordingly.
	MainTags bool `json:",omitempty" cbor:",omitempty" level:"2"`
}

// A node reports as lost what it has stopped on an order that a restore has since undone.
func init() {
	store.NewFeature(store.Level2, "a report of a lost allocation", func(r AllocReport) bool { return r.Status == api.AllocClientStatusLost })
}

// SendReports tells the servers the state of some of the node's allocations.
func SendReports(ctx context.Context, servers *link.Link, reports []AllocReport) error {
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: AllocationsPath, Body: reports}, nil)
	return err
}
