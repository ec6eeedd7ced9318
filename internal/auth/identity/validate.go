package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// Limits on what a token, role or policy holds.
const (
	maxName        = 256
	maxDescription = 16 << 10
	maxSecret      = 1024
	maxLinks       = 1024 // policies, roles and identities together; also datacenters
)

// reservedPrefix starts the IDs of built-in objects, present and future.
const reservedPrefix = "00000000-0000-0000-0000-0000000000"

// A nameRule is what one kind of name must look like.
type nameRule struct {
	pattern *regexp.Regexp
	advice  string
}

var (
	policyNames   = nameRule{regexp.MustCompile(`^[\w-]+(/[\w-]+)?$`), "letters, digits, dashes and underscores, and at most one slash"}
	plainNames    = nameRule{regexp.MustCompile(`^[\w-]+$`), "letters, digits, dashes and underscores"}
	identityNames = nameRule{regexp.MustCompile(`^[[:alnum:]]([\w.-]*[[:alnum:]])?$`), "letters and digits, with dots, dashes and underscores between them"}
)

func (rule nameRule) check(what, name string) error {
	if len(name) > maxName || !rule.pattern.MatchString(name) {
		return wire.BadRequest("Invalid %s %.300s: use 1 to %d %s", what, acl.Quote(name), maxName, rule.advice)
	}
	return nil
}

func checkLength(what, text string, limit int) error {
	if len(text) > limit {
		return wire.BadRequest("Invalid %s: it is %d bytes long, limit %d", what, len(text), limit)
	}
	return nil
}

func checkDatacenters(names []string) error {
	if len(names) > maxLinks {
		return wire.BadRequest("Too many Datacenters: %d, limit %d", len(names), maxLinks)
	}
	for _, name := range names {
		if err := plainNames.check("datacenter", name); err != nil {
			return err
		}
	}
	return nil
}

// validIn reports whether something limited to those datacenters, if any, counts in this one.
func validIn(datacenter string, only ...string) bool {
	return len(only) == 0 || slices.ContainsFunc(only, func(name string) bool { return strings.EqualFold(name, datacenter) })
}

// checkChosenID refuses an ID that a client may not pick. It never repeats the ID, which may be a secret.
func checkChosenID(field, id string) error {
	if len(id) != 36 || uuid.Validate(id) != nil {
		return wire.BadRequest("Invalid %s: it must be a UUID", field)
	}
	if strings.HasPrefix(id, reservedPrefix) {
		return wire.BadRequest("Invalid %s: IDs that start with %s are reserved", field, reservedPrefix)
	}
	return nil
}

// checkSecret refuses what no request could present as its token.
func checkSecret(secret acl.Secret) error {
	text := secret.Reveal()
	if text == acl.Hidden {
		return wire.BadRequest("Invalid secret: %s is the placeholder for a secret that the reader may not see", acl.Hidden)
	}
	if strings.ContainsFunc(text, unicode.IsControl) || strings.TrimSpace(text) != text {
		return wire.BadRequest("Invalid secret: it holds a control character, or starts or ends with a space")
	}
	return checkLength("secret", text, maxSecret)
}

func checkNewSecret(secret acl.Secret) error {
	if secret == anonymousSecret {
		return wire.BadRequest("Invalid secret: it is the anonymous token's")
	}
	return checkSecret(secret)
}

// tenancy holds the fields of a request that only Consul Enterprise honours.
type tenancy struct{ Namespace, Partition string }

func (t tenancy) check() error {
	if t.Namespace != "" && t.Namespace != "default" || t.Partition != "" && t.Partition != "default" {
		return wire.BadRequest("Invalid Namespace or Partition: Muster's Consul API has neither")
	}
	return nil
}

// digest is the SHA-256 of secret, in hex.
func digest(secret acl.Secret) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// hashOf is the Hash field of a reply: it changes exactly when the content does.
func hashOf(content ...any) []byte {
	encoded, _ := json.Marshal(content) // strings, and lists and structs of them
	sum := sha256.Sum256(encoded)
	return sum[:]
}
