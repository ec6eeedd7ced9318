// Package tlsconf turns an agent's TLS settings into what its listeners and
// dialers use, and makes certificates for them.
package tlsconf

import (
	"crypto/tls"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Config is an agent's TLS settings. The zero Config asks for no TLS.
type Config struct {
	HTTPS, Cluster Port

	// VerifyOutgoing requires TLS of a server, with a certificate from Cluster's CA.
	VerifyOutgoing bool
	// VerifyServerHostname also requires one of ServerNames in that certificate.
	VerifyServerHostname bool
	// ServerNames mark a server's certificate. The first is the usual one.
	ServerNames []string
	// PeerNames, if any, restrict the cluster port to callers whose certificate has one of these names.
	PeerNames []string `json:",omitempty"`
	// OwnName is the server_name setting: the name in this agent's certificate.
	OwnName string

	// AcceptIssued lets client agents into the cluster port with certificates from the mesh CA, or without a certificate in order to ask for one.
	AcceptIssued bool `json:",omitempty"`
	// UseIssued makes this agent show such a certificate: to servers, and on an HTTPS port that has no certificate of its own.
	UseIssued bool `json:",omitempty"`
	// IsManaged says that Set.Managed takes the place of the cluster port's files, and of the HTTPS port's certificate if it has none.
	IsManaged bool `json:",omitempty"`
}

// Port is the settings of one listener.
type Port struct {
	Files
	VerifyIncoming bool // require a client certificate from the CA
	MinVersion     Version
	CipherSuites   Suites
}

// Files are paths of PEM. CAPath is a directory, and counts only without CAFile.
type Files struct{ CAFile, CAPath, CertFile, KeyFile string }

// HasCA reports whether the files name an authority.
func (f Files) HasCA() bool { return f.CAFile != "" || f.CAPath != "" }

// Guarded reports whether TLS is on for the cluster port: then an agent never
// dials it in plain text, and only servers' certificates speak Raft.
func (c Config) Guarded() bool { return c.VerifyOutgoing || c.Cluster.VerifyIncoming }

// ServesHTTPS reports whether the agent has, or will get, a certificate for the HTTPS port.
func (c Config) ServesHTTPS() bool { return c.HTTPS.CertFile != "" || c.UseIssued || c.IsManaged }

// SameRules reports whether c and other differ in their files at most.
func (c Config) SameRules(other Config) bool {
	c.HTTPS.Files, c.Cluster.Files = other.HTTPS.Files, other.Cluster.Files
	return reflect.DeepEqual(c, other)
}

// A Version is a version of TLS. Zero leaves Go's minimum, which is 1.2.
type Version uint16

// UnmarshalText takes both of Consul's spellings, such as TLSv1_2 and tls12.
func (v *Version) UnmarshalText(text []byte) error {
	version, known := map[string]Version{
		"": 0, "tlsauto": 0, "tls10": tls.VersionTLS10, "tls11": tls.VersionTLS11, "tls12": tls.VersionTLS12, "tls13": tls.VersionTLS13,
	}[strings.NewReplacer("v", "", "_", "", ".", "").Replace(strings.ToLower(string(text)))]
	if !known {
		return errors.New("expected TLS_AUTO, TLSv1_0, TLSv1_1, TLSv1_2 or TLSv1_3")
	}
	*v = version
	return nil
}

// Suites are cipher suites of TLS 1.2 and before. Nil leaves Go's choice.
type Suites []uint16

// UnmarshalText takes names with commas between them.
func (s *Suites) UnmarshalText(text []byte) error {
	known := slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
	*s = nil
	for name := range strings.FieldsSeq(strings.ToUpper(strings.ReplaceAll(string(text), ",", " "))) {
		if strings.HasSuffix(name, "_POLY1305") { // Go's old name for it
			name += "_SHA256"
		}
		switch i := slices.IndexFunc(known, func(suite *tls.CipherSuite) bool { return suite.Name == name }); {
		case i < 0:
			return fmt.Errorf("suite %d is unknown; a name looks like TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", len(*s)+1)
		case strings.Contains(name, "RC4") || strings.Contains(name, "3DES"):
			return fmt.Errorf("%s is broken: remove it", name)
		case !slices.Contains(known[i].SupportedVersions, tls.VersionTLS12):
			return fmt.Errorf("%s belongs to TLS 1.3, whose suites cannot be chosen", name)
		default:
			*s = append(*s, known[i].ID)
		}
	}
	return nil
}
