package nameclaim

import (
	"cmp"
	"regexp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/kubename"
	"muster/internal/store"
)

const (
	maxSettingsBody = 4 << 20 // some 50,000 names in use
	maxNamespaces   = 10_000  // of one name
)

var namespaceNames = aclapi.NameRule{Pattern: regexp.MustCompile(`^[a-z0-9-]+$`), Advice: "small letters, digits and dashes"}

// Routes returns the routes for claims. They work with ACLs off too, where they keep two namespaces from taking one name by accident.
func Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + kubename.ListPath, Doc: "List which Kubernetes namespaces own or share each service name",
		Filters: []acl.Permission{acl.ServiceRead}, Watch: route.Watching(store.Exactly(claimTopic)), Handle: listNames,
	}, {
		Pattern: "PUT " + kubename.ListPath, Doc: "Set which service names Kubernetes namespaces share",
		Needs: []acl.Need{acl.ServiceWrite.Over(acl.Tree, "")}, MaxBody: maxSettingsBody, Handle: putNameSettings,
	}, {
		Pattern: "PUT " + kubename.NamePath + "{service}", Doc: "Claim a service name for a Kubernetes namespace",
		Checks: []acl.Permission{acl.ServiceWrite}, MaxBody: 4 << 10, Handle: putClaim,
	}, {
		Pattern: "DELETE " + kubename.NamePath + "{service}", Doc: "Release a service name, and delete the tokens that its owner's pods have for it",
		Needs: aclapi.NeedsWrite, Handle: deleteClaim,
	}}
}

func listNames(r *route.Request) (any, error) {
	settings := nameSettingsOf(r.State)
	listing := kubename.Listing{Enforced: r.State.Level >= store.Level2, Configured: settings.Configured, Claims: []kubename.Claim{}, Shared: kubename.Sharing{}}
	for c := range claims.Scan(r.State, "") {
		if r.FilterRow(acl.ServiceRead.OnStored(c.Service)) {
			listing.Claims = append(listing.Claims, *c)
		}
	}
	for service, namespaces := range settings.Shared {
		if r.FilterRow(acl.ServiceRead.OnStored(service)) {
			listing.Shared[service] = namespaces
		}
	}
	if len(settings.Shared)+claims.Len(r.State) == 0 {
		return listing, r.Require()
	}
	return listing, nil
}

// checkServiceName accepts any name that the catalog could hold, so that no name in use makes the first settings fail.
func checkServiceName(service string) error {
	if service == "" || service != kubename.Fold(service) {
		return wire.BadRequest("Invalid service name %.300s: give one, in lower case", acl.Quote(service))
	}
	return aclapi.CheckLength("service name", service, aclapi.MaxName)
}

func checkNamespaces(service string, namespaces []string, anyAllowed bool) error {
	if len(namespaces) == 0 || len(namespaces) > maxNamespaces {
		return wire.BadRequest("Invalid namespaces of %.300s: give 1 to %d", acl.Quote(service), maxNamespaces)
	}
	for _, namespace := range namespaces {
		if namespace == kubename.Any && anyAllowed {
			continue
		}
		if err := namespaceNames.Check("namespace", namespace); err != nil {
			return err
		}
	}
	return checkServiceName(service)
}

func putNameSettings(r *route.Request) (any, error) {
	var settings kubename.Settings
	if err := r.Decode(&settings); err != nil {
		return nil, err
	}
	if len(settings.Shared)+len(settings.InUse) > maxClaims {
		return nil, wire.BadRequest("Too many service names: limit %d", maxClaims)
	}
	for service, namespaces := range settings.Shared {
		if err := checkNamespaces(service, namespaces, true); err != nil {
			return nil, err
		}
	}
	for _, used := range settings.InUse {
		if err := checkNamespaces(used.Service, used.Namespaces, false); err != nil {
			return nil, err
		}
	}
	if settings.InUse != nil && nameSettingsOf(r.State).Configured {
		r.Warn("InUse is ignored: it counts only in the first settings")
	}
	return shareNames.Run(r.Context(), r, nameSharing{settings, r.CheckPrimary() != nil})
}

func putClaim(r *route.Request) (any, error) {
	if err := r.Require(acl.ServiceWrite.Over(acl.AnyCase, r.PathValue("service"))); err != nil {
		return nil, err
	}
	var body kubename.Request
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	u := nameUse{kubename.Fold(r.PathValue("service")), body.Namespace}
	if err := cmp.Or(checkServiceName(u.Service), namespaceNames.Check("Namespace", u.Namespace)); err != nil {
		return nil, err
	}
	// A refused pod keeps asking, so a refusal must not cost a write.
	if u.status(r.State) == kubename.Taken {
		return nil, u.refusal()
	}
	return claimCommand.Run(r.Context(), r, []nameUse{u})
}

func deleteClaim(r *route.Request) (any, error) {
	service := kubename.Fold(r.PathValue("service"))
	if err := checkServiceName(service); err != nil {
		return nil, err
	}
	return releaseName.Run(r.Context(), r, nameRelease{service, r.CheckPrimary() != nil})
}
