package chain

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A Resolver is the body of a service-resolver entry. It says which instances stand for a service.
type Resolver struct {
	DefaultSubset  string              `json:",omitempty"`
	Subsets        map[string]Subset   `json:",omitempty"`
	Redirect       *Reference          `json:",omitempty"`
	Failover       map[string]Failover `json:",omitempty"` // by subset, or "*"
	ConnectTimeout Duration            `json:",omitempty"`
	RequestTimeout Duration            `json:",omitempty"`
	LoadBalancer   *LoadBalancer       `json:",omitempty"`
}

// A Subset is some of a service's instances.
type Subset struct {
	Filter      string `json:",omitempty"`
	OnlyPassing bool   `json:",omitempty"`
}

// A Reference names instances. What it leaves empty stays as it was.
type Reference struct {
	Service       string `json:",omitempty"`
	ServiceSubset string `json:",omitempty"`
	Datacenter    string `json:",omitempty"`
}

// from returns what r names when it is reached from origin. Another service does not keep origin's subset.
func (r Reference) from(origin Reference) Reference {
	if r.Service != "" && r.Service != origin.Service {
		origin.ServiceSubset = ""
	}
	return Reference{cmp.Or(r.Service, origin.Service), cmp.Or(r.ServiceSubset, origin.ServiceSubset), cmp.Or(r.Datacenter, origin.Datacenter)}
}

// A Failover says where traffic goes when a subset has no healthy instance.
type Failover struct {
	Service       string          `json:",omitempty"`
	ServiceSubset string          `json:",omitempty"`
	Datacenters   []string        `json:",omitempty"`
	Targets       []Reference     `json:",omitempty"`
	Policy        *FailoverPolicy `json:",omitempty"`
}

// A FailoverPolicy orders a failover's targets. The only order is the written one.
type FailoverPolicy struct {
	Mode string `json:",omitempty"`
}

// References returns the failover's targets in order.
func (f Failover) References() []Reference {
	if len(f.Targets) > 0 {
		return f.Targets
	}
	if len(f.Datacenters) == 0 {
		return []Reference{{Service: f.Service, ServiceSubset: f.ServiceSubset}}
	}
	var all []Reference
	for _, datacenter := range f.Datacenters {
		all = append(all, Reference{f.Service, f.ServiceSubset, datacenter})
	}
	return all
}

// The policies of a LoadBalancer.
const (
	RoundRobin   = "round_robin"
	Random       = "random"
	LeastRequest = "least_request"
	RingHash     = "ring_hash"
	Maglev       = "maglev"
)

// A LoadBalancer picks one of a target's instances.
type LoadBalancer struct {
	Policy             string              `json:",omitempty"`
	RingHashConfig     *RingHashConfig     `json:",omitempty"`
	LeastRequestConfig *LeastRequestConfig `json:",omitempty"`
	HashPolicies       []HashPolicy        `json:",omitempty"`
}

// RingHashConfig bounds the size of Envoy's ring.
type RingHashConfig struct {
	MinimumRingSize uint64 `json:",omitempty"`
	MaximumRingSize uint64 `json:",omitempty"`
}

// LeastRequestConfig says among how many random instances the least busy is taken.
type LeastRequestConfig struct {
	ChoiceCount uint32 `json:",omitempty"`
}

// A HashPolicy names a part of a request. Requests that agree in those parts go to the same instance.
type HashPolicy struct {
	Field        string        `json:",omitempty"`
	FieldValue   string        `json:",omitempty"`
	CookieConfig *CookieConfig `json:",omitempty"`
	SourceIP     bool          `json:",omitempty"`
	Terminal     bool          `json:",omitempty"`
}

// A CookieConfig has the proxy set a hashed cookie that a request lacks.
type CookieConfig struct {
	Session bool          `json:",omitempty"`
	TTL     time.Duration `json:",omitempty"`
	Path    string        `json:",omitempty"`
}

// Hashes reports whether the policy goes by HashPolicies. lb may be nil.
func (lb *LoadBalancer) Hashes() bool {
	return lb != nil && (lb.Policy == RingHash || lb.Policy == Maglev)
}

const maxHashPolicies = 16

// Validate checks that the settings suit the policy.
func (lb *LoadBalancer) Validate() error {
	switch {
	case lb.RingHashConfig != nil && lb.Policy != RingHash:
		return errors.New("RingHashConfig needs the Policy ring_hash")
	case lb.LeastRequestConfig != nil && lb.Policy != LeastRequest:
		return errors.New("LeastRequestConfig needs the Policy least_request")
	case len(lb.HashPolicies) > 0 && !lb.Hashes():
		return errors.New("HashPolicies need the Policy ring_hash or maglev")
	case len(lb.HashPolicies) > maxHashPolicies:
		return fmt.Errorf("it has %d HashPolicies, limit %d", len(lb.HashPolicies), maxHashPolicies)
	}
	for _, h := range lb.HashPolicies {
		if err := h.validate(); err != nil {
			return err
		}
	}
	return nil
}

func (h HashPolicy) validate() error {
	switch {
	case h.SourceIP && h.Field+h.FieldValue == "" && h.CookieConfig == nil:
	case h.SourceIP || h.FieldValue == "":
		return errors.New("a hash policy needs either SourceIP, or Field and FieldValue")
	case h.Field != "header" && h.Field != "cookie" && h.Field != "query_parameter":
		return fmt.Errorf("a hash policy's Field cannot be %.64q: use header or cookie or query_parameter", h.Field)
	case h.Field != "query_parameter" && !httpguts.ValidHeaderFieldName(h.FieldValue):
		return fmt.Errorf("%.64q is not the name of a %s", h.FieldValue, h.Field)
	case h.CookieConfig != nil && h.Field != "cookie":
		return errors.New("CookieConfig needs the Field cookie")
	case h.CookieConfig != nil && h.CookieConfig.Session && h.CookieConfig.TTL != 0:
		return errors.New("a Session cookie cannot have a TTL")
	}
	return nil
}
