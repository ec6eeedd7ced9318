package dns

import (
	"math"
	"strings"
	"time"
)

// Options are what a reload can change. A Server never modifies them.
type Options struct {
	Domain    string
	AltDomain string   // may be empty
	Recursors []string // each a host and a port
	Settings
}

// Settings are Consul's dns_config block.
type Settings struct {
	Freshness
	NodeTTL time.Duration `key:"node_ttl"`
	// ServiceTTL is by service name; a key that ends in * is a prefix.
	ServiceTTL  map[string]time.Duration `key:"service_ttl"`
	OnlyPassing bool                     `key:"only_passing"`
	SOA         SOA
	// NodeMetaTXT adds a node's metadata to answers that did not ask for it.
	NodeMetaTXT bool `key:"enable_additional_node_meta_txt" json:"EnableAdditionalNodeMetaTXT"`

	// UDPAnswerLimit is the most instances in an answer over UDP without a larger EDNS size.
	UDPAnswerLimit int `key:"udp_answer_limit"`
	// ARecordLimit is the most addresses in any answer. For both, 0 is no limit.
	ARecordLimit int `key:"a_record_limit"`
	// EnableTruncate flags an answer that UDP cut short, so that clients retry over TCP.
	EnableTruncate     bool `key:"enable_truncate"`
	DisableCompression bool `key:"disable_compression"`

	RecursorTimeout  time.Duration `key:"recursor_timeout"`
	RecursorStrategy string        `key:"recursor_strategy"` // sequential or random
}

// DefaultSettings are Consul's.
var DefaultSettings = Settings{
	Freshness: Freshness{AllowStale: true, MaxStale: 87600 * time.Hour}, SOA: SOA{Refresh: 3600, Retry: 600, Expire: 86400},
	NodeMetaTXT: true, UDPAnswerLimit: 3, RecursorTimeout: 2 * time.Second, RecursorStrategy: "sequential",
}

// Freshness says how old the state behind an answer may be.
type Freshness struct {
	AllowStale bool          `key:"allow_stale"`
	MaxStale   time.Duration `key:"max_stale"` // since the last contact with a leader
}

// SOA holds the times of the SOA record, in seconds.
type SOA struct {
	Refresh, Retry, Expire uint32
	MinTTL                 uint32 `key:"min_ttl"`
}

// settings are Options in the form that a query needs them in.
type settings struct {
	Options
	zones []zone // the longer first, since one may lie inside the other
}

func newSettings(options Options) *settings {
	s := &settings{Options: options, zones: []zone{newZone(options.Domain)}}
	if options.AltDomain != "" {
		s.zones = append(s.zones, newZone(options.AltDomain))
		if len(s.zones[1].labels) > len(s.zones[0].labels) {
			s.zones[0], s.zones[1] = s.zones[1], s.zones[0]
		}
	}
	s.Domain = newZone(options.Domain).name
	s.ServiceTTL = map[string]time.Duration{}
	for key, ttl := range options.ServiceTTL {
		s.ServiceTTL[strings.ToLower(key)] = ttl
	}
	return s
}

// serviceTTL returns the TTL that is set for a service's lower-case name, or else for the longest prefix of it.
func (s *settings) serviceTTL(service string) time.Duration {
	ttl, exact := s.ServiceTTL[service]
	if exact {
		return ttl
	}
	longest := -1
	for key, candidate := range s.ServiceTTL {
		if prefix, wild := strings.CutSuffix(key, "*"); wild && len(prefix) > longest && strings.HasPrefix(service, prefix) {
			ttl = candidate
			longest = len(prefix)
		}
	}
	return ttl
}

// seconds returns ttl within the range that RFC 2181 section 8 allows.
func seconds(ttl time.Duration) uint32 { return uint32(min(max(ttl/time.Second, 0), math.MaxInt32)) }
