package link

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"muster/internal/api/wire"
)

// CacheControl is a request's Cache-Control header.
type CacheControl struct{ maxAge, staleIfError time.Duration }

// AnyAge is the CacheControl of a request without that header.
var AnyAge = CacheControl{maxAge: math.MaxInt64}

// ParseCacheControl reads the directives that Consul reads.
func ParseCacheControl(header http.Header) (CacheControl, error) {
	control := AnyAge
	for directive := range strings.SplitSeq(strings.Join(header.Values("Cache-Control"), ","), ",") {
		name, value, _ := strings.Cut(strings.ToLower(strings.TrimSpace(directive)), "=")
		if name == "must-revalidate" || name == "no-cache" {
			control.maxAge = 0
		}
		if name != "max-age" && name != "stale-if-error" {
			continue
		}
		seconds, err := strconv.ParseUint(strings.Trim(value, `"`), 10, 32)
		if err != nil {
			return control, wire.BadRequest("Invalid Cache-Control header: %s needs a whole number of seconds, not %.64q", name, value)
		}
		limit := time.Duration(seconds) * time.Second
		if name == "max-age" {
			control.maxAge = min(control.maxAge, limit)
		} else {
			control.staleIfError = limit
		}
	}
	return control, nil
}
