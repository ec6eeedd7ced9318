package route

import (
	"regexp"
	"strings"
)

var uuidText = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Redact takes out of a request's description, as in Denial.Request, the IDs that work as secrets.
// A query's ID runs it with the token that it stores, and a session's ID releases its locks.
func Redact(request string) string {
	if strings.Contains(request, " /v1/query/") || strings.Contains(request, " /v1/session/") ||
		strings.HasPrefix(request, "DNS ") && strings.Contains(strings.ToLower(request), ".query.") {
		return uuidText.ReplaceAllLiteralString(request, "{id}")
	}
	return request
}
