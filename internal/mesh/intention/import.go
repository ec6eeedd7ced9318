package intention

import (
	"errors"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// importRoute keeps the ID that an intention had in another cluster, since Terraform's state holds it.
var importRoute = route.Route{
	Pattern: "PUT /v1/muster/import/intention/{id}", Doc: "Create an intention with a chosen ID",
	Needs: []acl.Need{acl.ACLWrite.Need()}, MayCheck: []acl.Permission{acl.IntentionWrite}, Runs: route.InPrimary, TakesCAS: true, MaxBody: maxDraftBytes,
	Handle: func(r *route.Request) (any, error) {
		_, err := byID(r)
		if err == nil {
			return nil, wire.Conflict("The intention's ID is already in use")
		}
		if !errors.Is(err, errNoIntention) {
			return nil, err
		}
		c, err := readChange(r, "", "")
		if err != nil {
			return nil, err
		}
		c.Source.LegacyID = strings.ToLower(r.PathValue("id"))
		return true, commit(r, c)
	},
}
