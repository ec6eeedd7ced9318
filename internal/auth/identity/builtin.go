package identity

import (
	"strings"

	"muster/internal/api/guard"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// The IDs that clients know the built-in objects by.
const (
	GlobalManagementID = aclapi.ReservedPrefix + "01"
	GlobalReadOnlyID   = aclapi.ReservedPrefix + "02"
	AnonymousAccessor  = aclapi.ReservedPrefix + "02"

	anonymousSecret = guard.AnonymousSecret
)

// IsBuiltin reports whether id is that of a built-in policy or token.
func IsBuiltin(id string) bool { return strings.HasPrefix(id, aclapi.ReservedPrefix) }

const allRules = `acl = "LEVEL"
keyring = "LEVEL"
mesh = "LEVEL"
operator = "LEVEL"
agent_prefix "" { policy = "LEVEL" }
event_prefix "" { policy = "LEVEL" }
key_prefix "" { policy = "LEVEL" }
node_prefix "" { policy = "LEVEL" }
query_prefix "" { policy = "LEVEL" }
service_prefix "" { policy = "LEVEL", intentions = "LEVEL" }
session_prefix "" { policy = "LEVEL" }
`

var builtinPolicies = []Policy{{
	API: Consul, ID: GlobalManagementID, Name: "global-management",
	Description: "Built-in policy that may read and write everything", Rules: strings.ReplaceAll(allRules, "LEVEL", "write"),
}, {
	API: Consul, ID: GlobalReadOnlyID, Name: "builtin/global-read-only",
	Description: "Built-in policy that may read everything", Rules: strings.ReplaceAll(allRules, "LEVEL", "read"),
}}

// installBuiltins creates the anonymous token, and brings the built-in policies' rules up to the leader's version.
// A built-in policy that an operator has renamed keeps its name.
var installBuiltins = store.NewCommand("acl-builtins", func(tx *store.Tx, builtins []Policy) (struct{}, error) {
	for _, p := range builtins {
		if stored := Policies.Get(tx.Snapshot, p.ID); stored != nil {
			if stored.Rules == p.Rules {
				continue
			}
			p.Name = stored.Name
			p.Description = stored.Description
			p.Stamp = stored.Stamp
		}
		p.Stamp = p.Next(tx)
		Policies.Put(tx, &p)
	}
	if Tokens.Get(tx.Snapshot, AnonymousAccessor) == nil {
		SaveToken(tx, Token{API: Consul, AccessorID: AnonymousAccessor, SecretID: anonymousSecret, Description: "Anonymous Token", CreateTime: tx.Now})
	}
	return struct{}{}, nil
})
