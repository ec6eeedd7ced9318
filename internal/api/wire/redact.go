package wire

import (
	"regexp"
	"slices"
	"strings"
)

var uuidText = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Redact takes out of a request's description, as the decision log holds it, the IDs that work as secrets.
// A query's ID runs it with the token that it stores, and a session's ID releases its locks.
func Redact(request string) string {
	if strings.Contains(request, " /v1/query/") || strings.Contains(request, " /v1/session/") ||
		strings.HasPrefix(request, "DNS ") && strings.Contains(strings.ToLower(request), ".query.") {
		return uuidText.ReplaceAllLiteralString(request, "{id}")
	}
	return request
}

// HoldsTokens reports whether the wildcards of a route's path may hold a token's secret, by design or by mistake.
func HoldsTokens(pattern string) bool { return strings.Contains(pattern, "/acl/") }

// secretPrefixes begin the paths whose wildcards may hold a token, or one of the IDs that Redact removes.
var secretPrefixes = []string{"/v1/acl/", "/v1/muster/acl/", "/v1/query/", "/v1/session/info/", "/v1/session/renew/", "/v1/session/destroy/"}

// HoldsSecrets reports whether the wildcards of a route's path must be kept out of the audit log.
func HoldsSecrets(pattern string) bool {
	return slices.ContainsFunc(secretPrefixes, func(prefix string) bool { return strings.HasPrefix(pattern, prefix) })
}
