// Package nameclaim keeps, on the servers, which Kubernetes namespaces own or share each service name.
// The rule for who may use a name, and the types of its API, are in kubename.
package nameclaim

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/auth/kubename"
	"muster/internal/store"
)

const (
	maxClaims          = 100_000
	maxNamespaceClaims = 10_000 // so that one namespace cannot use up maxClaims
	// levelPollInterval is how often the leader looks whether the cluster has reached the level that keeps claims.
	levelPollInterval = time.Second
	// claimTopic is touched by every change to claims and their sharing.
	claimTopic = "kubernetes-names"
)

// nameSettings is the one row of its table. It exists once the names in pods' tokens have been adopted.
type nameSettings struct {
	Configured bool             `cbor:",omitempty"` // see kubename.Listing
	Shared     kubename.Sharing `cbor:",omitempty"`
}

var (
	claims            = store.NewTable("kubernetes-claims", func(c *kubename.Claim) string { return c.Service }).Since(store.Level2)
	claimsByNamespace = store.NewIndex(claims, func(c *kubename.Claim) []string { return c.Namespaces })
	claimSettings     = store.NewTable("kubernetes-claim-settings", func(*nameSettings) string { return "" }).Since(store.Level2)
)

func init() {
	claims.OnChangeSince(store.Level2, "10-topics", func(tx *store.Tx, _, _ *kubename.Claim) { tx.Touch(claimTopic) })
	claimSettings.OnChangeSince(store.Level2, "10-topics", func(tx *store.Tx, _, _ *nameSettings) { tx.Touch(claimTopic) })
}

func nameSettingsOf(s *store.Snapshot) nameSettings {
	if row := claimSettings.Get(s, ""); row != nil {
		return *row
	}
	return nameSettings{}
}

func ownersOf(s *store.Snapshot, service string) []string {
	if c := claims.Get(s, service); c != nil {
		return c.Namespaces
	}
	return nil
}

// A nameUse is a service name in lower case, and a namespace that uses it.
type nameUse struct{ Service, Namespace string }

func (u nameUse) status(s *store.Snapshot) kubename.Status {
	return nameSettingsOf(s).Shared.StatusOf(u.Service, u.Namespace, ownersOf(s, u.Service))
}

func (u nameUse) refusal() error {
	return wire.Errorf(http.StatusForbidden, "Permission denied: %v", kubename.Refusal(u.Service, u.Namespace))
}

// namesUsedBy returns the service names that a login from Kubernetes made t for. Any other token has none.
func namesUsedBy(t *identity.Token) (uses []nameUse) {
	if t.Pod.Namespace == "" {
		return nil
	}
	for _, name := range t.ServiceNames() {
		uses = append(uses, nameUse{kubename.Fold(name), t.Pod.Namespace})
	}
	return uses
}

// CheckToken refuses a login's token if one of its service names belongs to another namespace.
func CheckToken(s *store.Snapshot, t *identity.Token) error {
	for _, u := range namesUsedBy(t) {
		if u.status(s) == kubename.Taken {
			return kubename.Refusal(u.Service, u.Namespace)
		}
	}
	return nil
}

// addOwner makes u's namespace an owner of its name, beside any other.
func addOwner(tx *store.Tx, u nameUse) {
	if owners := ownersOf(tx.Snapshot, u.Service); !slices.Contains(owners, u.Namespace) {
		claims.Put(tx, &kubename.Claim{Service: u.Service, Namespaces: append(slices.Clip(owners), u.Namespace)})
	}
}

// adoptOnce gives each namespace the names that its pods logged in as before claims were kept. It does so once.
func adoptOnce(tx *store.Tx) {
	if claimSettings.Get(tx.Snapshot, "") != nil {
		return
	}
	claimSettings.Put(tx, new(nameSettings))
	for _, t := range slices.Collect(identity.TokensByPod.Scan(tx.Snapshot, "")) {
		for _, u := range namesUsedBy(t) {
			addOwner(tx, u)
		}
	}
}

// claimNames makes a namespace the owner of each name that has none, and refuses one that is another's.
// A shared name gets an owner too, who keeps it when the sharing ends.
func claimNames(tx *store.Tx, uses []nameUse) error {
	adoptOnce(tx)
	for _, u := range uses {
		status := u.status(tx.Snapshot)
		if status == kubename.Taken {
			return u.refusal()
		}
		if ownersOf(tx.Snapshot, u.Service) != nil {
			continue
		}
		owned := len(slices.Collect(claimsByNamespace.Find(tx.Snapshot, u.Namespace)))
		if owned < maxNamespaceClaims && claims.Len(tx.Snapshot) < maxClaims {
			addOwner(tx, u)
		} else if status == kubename.Free {
			return wire.BadRequest("Too many service names are claimed: limit %d for one namespace and %d in all; free some with `muster kube release`",
				maxNamespaceClaims, maxClaims)
		}
	}
	return nil
}

// ClaimForToken claims a token's service names. It is part of the login command, so that of two namespaces that race only one gets a token.
func ClaimForToken(tx *store.Tx, t *identity.Token) error {
	uses := namesUsedBy(t)
	if tx.Level < store.Level2 || uses == nil {
		return nil
	}
	return claimNames(tx, uses)
}

// claimCommand claims names. Given none, it only adopts the names in existing tokens.
var claimCommand = store.NewCommand("kubernetes-names-claim", func(tx *store.Tx, uses []nameUse) (bool, error) {
	return true, claimNames(tx, uses)
}).Since(store.Level2)

// AdoptFromTokens has the leader claim the names in pods' tokens, if that was never done. It returns when to try again.
// This cannot wait for the next login, since the last pod of a name's owner could end before that.
func AdoptFromTokens(ctx context.Context, log store.Log, state *store.Snapshot) (time.Time, error) {
	if claimSettings.Get(state, "") != nil {
		return time.Time{}, nil
	}
	for range identity.TokensByPod.Scan(state, "") {
		if state.Level < store.Level2 { // no topic is touched when the level rises
			return time.Now().Add(levelPollInterval), nil
		}
		_, err := claimCommand.Run(ctx, log, nil)
		return time.Time{}, err
	}
	return time.Time{}, nil
}

// revokeLostNames makes a change, and deletes the tokens of the namespaces that lose a name by it.
// A secondary datacenter leaves global tokens to the primary.
func revokeLostNames(tx *store.Tx, secondary bool, change func()) {
	allowed := func(t *identity.Token) bool {
		return !slices.ContainsFunc(namesUsedBy(t), func(u nameUse) bool { return u.status(tx.Snapshot) != kubename.Allowed })
	}
	var before []*identity.Token
	for t := range identity.TokensByMethod.Scan(tx.Snapshot, "") {
		if allowed(t) && (!secondary || !t.IsGlobal()) {
			before = append(before, t)
		}
	}
	change()
	for _, t := range slices.DeleteFunc(before, allowed) {
		identity.Tokens.Delete(tx, t.AccessorID)
	}
}

type nameRelease struct {
	Service   string
	Secondary bool `cbor:",omitempty"`
}

var releaseName = store.NewCommand("kubernetes-name-release", func(tx *store.Tx, c nameRelease) (bool, error) {
	adoptOnce(tx)
	if _, listed := nameSettingsOf(tx.Snapshot).Shared[c.Service]; listed {
		return false, wire.Conflict("the name %q is given to a list of namespaces: change that list, which in the chart is under global.sharedServiceNames", c.Service)
	}
	if ownersOf(tx.Snapshot, c.Service) == nil {
		return false, wire.NotFound("no namespace has claimed the name %q", c.Service)
	}
	revokeLostNames(tx, c.Secondary, func() { claims.Delete(tx, c.Service) })
	return true, nil
}).Since(store.Level2)

type nameSharing struct {
	Settings  kubename.Settings
	Secondary bool `cbor:",omitempty"`
}

var shareNames = store.NewCommand("kubernetes-names-share", func(tx *store.Tx, c nameSharing) (bool, error) {
	adoptOnce(tx)
	if !nameSettingsOf(tx.Snapshot).Configured {
		for _, used := range c.Settings.InUse {
			for _, namespace := range used.Namespaces {
				addOwner(tx, nameUse{used.Service, namespace})
			}
		}
	}
	shared := c.Settings.Shared
	revokeLostNames(tx, c.Secondary, func() {
		claimSettings.Put(tx, &nameSettings{Configured: true, Shared: shared})
		for _, service := range slices.Sorted(maps.Keys(shared)) {
			dropUnlistedOwners(tx, service)
		}
	})
	return true, nil
}).Since(store.Level2)

// dropUnlistedOwners keeps a name from going back to an earlier owner when its list is removed.
func dropUnlistedOwners(tx *store.Tx, service string) {
	owners := ownersOf(tx.Snapshot, service)
	kept := slices.DeleteFunc(slices.Clone(owners), func(namespace string) bool {
		return nameUse{service, namespace}.status(tx.Snapshot) == kubename.Taken
	})
	switch {
	case len(kept) == len(owners):
	case len(kept) == 0:
		claims.Delete(tx, service)
	default:
		claims.Put(tx, &kubename.Claim{Service: service, Namespaces: kept})
	}
}
