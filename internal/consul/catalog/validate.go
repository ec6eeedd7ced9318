package catalog

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"muster/internal/api/wire"
)

// Limits on names and metadata. Those on metadata are Consul's.
const (
	MaxNameLength = 1024
	maxMetaPairs  = 64
	maxMetaKey    = 128
	maxMetaValue  = 512
)

// ValidateName refuses a name or ID that is too long or could not stand in a key or a URL.
func ValidateName(what, name string) error {
	if len(name) > MaxNameLength {
		return wire.BadRequest("Invalid %s: it is %d bytes long, limit %d", what, len(name), MaxNameLength)
	}
	if strings.ContainsFunc(name, unicode.IsControl) {
		return wire.BadRequest("Invalid %s %q: it holds a control character", what, name)
	}
	return nil
}

var metaKey = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// ValidateMeta refuses the metadata of a "node" or "service" that breaks the limits.
func ValidateMeta(of string, meta map[string]string) error {
	if len(meta) > maxMetaPairs {
		return wire.BadRequest("Invalid %s metadata: it has %d pairs, limit %d", of, len(meta), maxMetaPairs)
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		if len(key) > maxMetaKey || !metaKey.MatchString(key) {
			return wire.BadRequest("Invalid %s metadata key %.200q: use 1 to %d letters, digits, dashes and underscores", of, key, maxMetaKey)
		}
		if len(meta[key]) > maxMetaValue {
			return wire.BadRequest("Invalid %s metadata: the value of %q is %d bytes long, limit %d", of, key, len(meta[key]), maxMetaValue)
		}
	}
	return nil
}
