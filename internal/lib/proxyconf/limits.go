package proxyconf

import (
	"cmp"
	"errors"
	"time"
)

// Limits bound what one proxy sends to one target of an upstream. Zero means unset.
type Limits struct {
	MaxConnections        uint32              `json:",omitempty" key:"max_connections"`
	MaxPendingRequests    uint32              `json:",omitempty" key:"max_pending_requests"`
	MaxConcurrentRequests uint32              `json:",omitempty" key:"max_concurrent_requests"`
	PassiveHealthCheck    *PassiveHealthCheck `json:",omitempty" key:"passive_health_check"`
}

// A PassiveHealthCheck says when an instance whose requests fail is passed over for a while.
type PassiveHealthCheck struct {
	Interval                           time.Duration  `json:",omitempty"`
	MaxFailures                        uint32         `json:",omitempty" key:"max_failures"`
	Consecutive5xx                     *uint32        `json:",omitempty" key:"consecutive_5xx"`
	EnforcingConsecutive5xx            *uint32        `json:",omitempty" key:"enforcing_consecutive_5xx"`
	ConsecutiveGatewayFailure          *uint32        `json:",omitempty" key:"consecutive_gateway_failure"`
	EnforcingConsecutiveGatewayFailure *uint32        `json:",omitempty" key:"enforcing_consecutive_gateway_failure"`
	MaxEjectionPercent                 *uint32        `json:",omitempty" key:"max_ejection_percent"`
	BaseEjectionTime                   *time.Duration `json:",omitempty" key:"base_ejection_time"`
}

// Validate checks the limits, which may be nil.
func (l *Limits) Validate() error {
	if l == nil {
		return nil
	}
	return l.PassiveHealthCheck.Validate()
}

// Validate checks the settings, which may be nil.
func (c *PassiveHealthCheck) Validate() error {
	if c == nil {
		return nil
	}
	for _, percent := range []*uint32{c.EnforcingConsecutive5xx, c.EnforcingConsecutiveGatewayFailure, c.MaxEjectionPercent} {
		if percent != nil && *percent > 100 {
			return errors.New("the percentages of a passive health check must be from 0 to 100")
		}
	}
	return nil
}

// MergeLimits returns for each limit the first that is set. Any of all may be nil.
func MergeLimits(all ...*Limits) (merged Limits) {
	for _, l := range all {
		if l != nil {
			merged.MaxConnections = cmp.Or(merged.MaxConnections, l.MaxConnections)
			merged.MaxPendingRequests = cmp.Or(merged.MaxPendingRequests, l.MaxPendingRequests)
			merged.MaxConcurrentRequests = cmp.Or(merged.MaxConcurrentRequests, l.MaxConcurrentRequests)
			merged.PassiveHealthCheck = cmp.Or(merged.PassiveHealthCheck, l.PassiveHealthCheck)
		}
	}
	return merged
}
