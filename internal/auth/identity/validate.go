package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
)

// maxSecret is the longest secret, in bytes.
const maxSecret = 1024

var (
	policyNames   = aclapi.NameRule{Pattern: regexp.MustCompile(`^[\w-]+(/[\w-]+)?$`), Advice: "letters, digits, dashes and underscores, and at most one slash"}
	identityNames = aclapi.NameRule{Pattern: regexp.MustCompile(`^[[:alnum:]]([\w.-]*[[:alnum:]])?$`), Advice: "letters and digits, with dots, dashes and underscores between them"}
)

func checkDatacenters(names []string) error {
	if len(names) > aclapi.MaxLinks {
		return wire.BadRequest("Too many Datacenters: %d, limit %d", len(names), aclapi.MaxLinks)
	}
	for _, name := range names {
		if err := aclapi.PlainNames.Check("datacenter", name); err != nil {
			return err
		}
	}
	return nil
}

// ValidIn reports whether something limited to those datacenters, if any, counts in this one.
func ValidIn(datacenter string, only ...string) bool {
	return len(only) == 0 || slices.ContainsFunc(only, func(name string) bool { return strings.EqualFold(name, datacenter) })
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
	return aclapi.CheckLength("secret", text, maxSecret)
}

func checkNewSecret(secret acl.Secret) error {
	if secret == anonymousSecret {
		return wire.BadRequest("Invalid secret: it is the anonymous token's")
	}
	return checkSecret(secret)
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
