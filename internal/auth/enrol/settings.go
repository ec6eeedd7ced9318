package enrol

import "time"

// Settings are the cluster block of an agent's configuration.
type Settings struct {
	// Managed makes the agent take its certificate and gossip key from the servers.
	Managed bool
	// CertificateTTL is the life of the certificates that a server signs.
	CertificateTTL time.Duration `key:"certificate_ttl"`
}

// DefaultSettings leave the agent to its hand-written configuration.
var DefaultSettings = Settings{CertificateTTL: 72 * time.Hour}

// The bounds of Settings.CertificateTTL. An evicted key is remembered for longer than the greater.
const (
	MinCertificateTTL = 2 * time.Second
	MaxCertificateTTL = 30 * 24 * time.Hour
)
