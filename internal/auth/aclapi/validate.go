// Package aclapi has what the ACL routes of several packages share: limits, checks of names and IDs, and common kinds of route.
package aclapi

import (
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// Limits on what a token, role, policy, auth method or binding rule holds.
const (
	MaxName        = 256
	MaxDescription = 16 << 10
	// MaxLinks bounds the policies, roles and identities of one object together. It also bounds
	// a list of datacenters, and the binding rules of one auth method.
	MaxLinks = 1024
	// MaxLifetime is the furthest that a token's expiry may lie ahead.
	MaxLifetime = 100 * 365 * 24 * time.Hour
)

// ReservedPrefix starts the IDs of built-in objects, present and future.
const ReservedPrefix = "00000000-0000-0000-0000-0000000000"

// A NameRule is what one kind of name must look like.
type NameRule struct {
	Pattern *regexp.Regexp
	Advice  string // the Pattern in words, for an error message
}

// PlainNames is the rule for most names, such as those of roles, auth methods and datacenters.
var PlainNames = NameRule{regexp.MustCompile(`^[\w-]+$`), "letters, digits, dashes and underscores"}

// Check refuses a name that breaks the rule or is too long. The error calls the name what.
func (rule NameRule) Check(what, name string) error {
	if len(name) > MaxName || !rule.Pattern.MatchString(name) {
		return wire.BadRequest("Invalid %s %.300s: use 1 to %d %s", what, acl.Quote(name), MaxName, rule.Advice)
	}
	return nil
}

// CheckLength refuses a text of more than limit bytes. The error calls the text what.
func CheckLength(what, text string, limit int) error {
	if len(text) > limit {
		return wire.BadRequest("Invalid %s: it is %d bytes long, limit %d", what, len(text), limit)
	}
	return nil
}

// CheckChosenID refuses an ID that a client may not pick. The error never repeats the ID, which may be a secret.
func CheckChosenID(field, id string) error {
	if len(id) != 36 || uuid.Validate(id) != nil {
		return wire.BadRequest("Invalid %s: it must be a UUID", field)
	}
	if strings.HasPrefix(id, ReservedPrefix) {
		return wire.BadRequest("Invalid %s: IDs that start with %s are reserved", field, ReservedPrefix)
	}
	return nil
}

// Tenancy holds the fields of a request that only Consul Enterprise honours.
type Tenancy struct{ Namespace, Partition string }

// Check refuses any namespace or partition but the default one.
func (t Tenancy) Check() error {
	if t.Namespace != "" && t.Namespace != "default" || t.Partition != "" && t.Partition != "default" {
		return wire.BadRequest("Invalid Namespace or Partition: Muster's Consul API has neither")
	}
	return nil
}
