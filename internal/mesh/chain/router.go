package chain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/mesh/match"
)

// A Router is the body of a service-router entry. The first route that matches is taken.
type Router struct {
	Routes []Route `json:",omitempty"`
}

// A Route sends some of a service's requests somewhere.
type Route struct {
	Match       *RouteMatch  `json:",omitempty"`
	Destination *Destination `json:",omitempty"`
}

// A RouteMatch picks a route's requests.
type RouteMatch struct {
	HTTP *match.HTTP `json:",omitempty"`
}

// A Destination is where a route's requests go, and how.
type Destination struct {
	Service        string   `json:",omitempty"`
	ServiceSubset  string   `json:",omitempty"`
	PrefixRewrite  string   `json:",omitempty"`
	RequestTimeout Duration `json:",omitempty"`
	IdleTimeout    Duration `json:",omitempty"`
	Retries
	RequestHeaders  *HeaderChanges `json:",omitempty"`
	ResponseHeaders *HeaderChanges `json:",omitempty"`
}

// Retries say when a request is sent again.
type Retries struct {
	NumRetries            uint32   `json:",omitempty"`
	RetryOnConnectFailure bool     `json:",omitempty"`
	RetryOnStatusCodes    []uint32 `json:",omitempty"`
	RetryOn               []string `json:",omitempty"`
}

const maxRetries = 100

var retryConditions = strings.Fields(`5xx gateway-error reset connect-failure envoy-ratelimited retriable-4xx refused-stream
	cancelled deadline-exceeded internal resource-exhausted unavailable`)

// Validate checks the settings.
func (r Retries) Validate() error {
	if r.NumRetries > maxRetries {
		return fmt.Errorf("NumRetries must be from 0 to %d", maxRetries)
	}
	for _, code := range r.RetryOnStatusCodes {
		if code < 200 || code > 599 {
			return fmt.Errorf("RetryOnStatusCodes has %d, which is not from 200 to 599", code)
		}
	}
	for _, condition := range r.RetryOn {
		if !slices.Contains(retryConditions, condition) {
			return fmt.Errorf("RetryOn has %.64q, which is none of %s", condition, strings.Join(retryConditions, ", "))
		}
	}
	return nil
}

// Conditions returns what the route's requests must meet, or nil.
func (r Route) Conditions() *match.HTTP {
	if r.Match == nil {
		return nil
	}
	return r.Match.HTTP
}

// Validate checks the route's destination.
func (r Route) Validate() error {
	d := cmp.Or(r.Destination, new(Destination))
	conditions := cmp.Or(r.Conditions(), new(match.HTTP))
	switch {
	case d.PrefixRewrite != "" && conditions.PathExact+conditions.PathPrefix == "":
		return errors.New("PrefixRewrite needs a match with PathPrefix or PathExact")
	case d.PrefixRewrite != "" && d.PrefixRewrite[0] != '/':
		return errors.New("PrefixRewrite must start with a slash")
	case match.HasDots(d.PrefixRewrite):
		return errors.New("PrefixRewrite cannot have . or .. as a segment")
	}
	return cmp.Or(d.Validate(), d.RequestHeaders.Validate(), d.ResponseHeaders.Validate())
}

// A Splitter is the body of a service-splitter entry.
type Splitter struct {
	Splits []Split `json:",omitempty"`
}

// A Split is a share of a service's requests, in percent.
type Split struct {
	Weight          float32
	Service         string         `json:",omitempty"`
	ServiceSubset   string         `json:",omitempty"`
	RequestHeaders  *HeaderChanges `json:",omitempty"`
	ResponseHeaders *HeaderChanges `json:",omitempty"`
}
