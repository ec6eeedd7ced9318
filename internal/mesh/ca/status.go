package ca

import (
	"fmt"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// StatusPath is where the leader's Status is served.
const StatusPath = "/v1/muster/ca/status"

// A Status says whether a datacenter's CA can sign a service's certificate.
type Status struct {
	Enabled bool
	// Fault is why it cannot, although it is enabled.
	Fault string `json:",omitempty"`
}

func (ca *CA) statusRoute() route.Route {
	return route.Route{
		Pattern: "GET " + StatusPath, Doc: "Say whether the CA can sign, and if not, why", Needs: []acl.Need{acl.ServiceRead.Anywhere()},
		Handle: func(r *route.Request) (any, error) {
			status := Status{Enabled: ca.Enabled}
			if err := ca.checkSigner(r.State, time.Now()); err != nil && ca.Enabled {
				status.Fault = err.Error()
			}
			return status, nil
		},
	}
}

// checkSigner returns why no valid certificate could be signed at that time, or nil.
func (ca *CA) checkSigner(state *store.Snapshot, now time.Time) error {
	root := activeRoot(state)
	if root == nil {
		return errNoCA
	}
	s, _, _, err := ca.issuer(state, root)
	if err != nil {
		return err
	}
	if now.After(s.cert.NotAfter) {
		return fmt.Errorf("its signing certificate expired at %s", s.cert.NotAfter.UTC().Format(time.RFC3339))
	}
	return nil
}
