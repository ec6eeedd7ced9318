package ca

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/store"
)

const (
	signAgentPath = "/v1/muster/ca/sign/agent"
	// MaxAgentNames bounds the host names in an agent's certificate, and likewise its addresses.
	MaxAgentNames = 64
)

var hostName = pattern.New(`^(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)

// CheckAgentName refuses a host name that a client agent's certificate cannot have.
func CheckAgentName(name, datacenter string) error {
	switch lower := strings.ToLower(name); {
	case len(name) > 253 || !hostName.MatchString(lower):
		return fmt.Errorf("%.300q is not a host name", name)
	case passesForServer(lower, datacenter):
		return fmt.Errorf("%.300q would pass for a server's name", name)
	}
	return nil
}

func checkAgentRequest(csr *x509.CertificateRequest, datacenter string) error {
	if len(csr.URIs) > 0 { // an agent cannot learn the trust domain before it has a certificate
		return errors.New("it must have no URI: the leader gives an agent its own")
	}
	if max(len(csr.DNSNames), len(csr.IPAddresses)) > MaxAgentNames {
		return fmt.Errorf("it has more than %d host names or addresses", MaxAgentNames)
	}
	for _, name := range csr.DNSNames {
		if err := CheckAgentName(name, datacenter); err != nil {
			return err
		}
	}
	return nil
}

func (ca *CA) signAgent(r *route.Request) (any, error) {
	need := acl.NodeWrite.Over(acl.AnyCase, r.AgentName())
	if err := r.Require(need); err != nil {
		return nil, err
	}
	if !ca.SignsAgents {
		return nil, wire.BadRequest("The leader gives agents no certificates: auto_encrypt.allow_tls is not set on it")
	}
	if !r.Forwarded() || r.FromOtherDC() {
		return nil, wire.BadRequest("Only a client agent can ask for its certificate")
	}
	return ca.sign(r, Identity{Node: r.AgentName()}, hostNames{}, need)
}

// OnlySigning wraps the cluster port's handler for callers without a certificate. It lets through only the request for one.
func OnlySigning(forwarded http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut || r.URL.EscapedPath() != signAgentPath {
			http.Error(w, "a caller without a certificate can only ask for one", http.StatusForbidden)
			return
		}
		forwarded.ServeHTTP(w, r)
	})
}

// VerifyAgent returns an error unless this cluster's CA gave the chain to a client agent. The chain must not be empty.
func VerifyAgent(s *store.Snapshot, datacenter string, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for root := range roots.Scan(s, "") {
		options.Roots.AppendCertsFromPEM([]byte(root.RootCert))
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return err
	}
	agents := "spiffe://" + TrustDomain(s) + agentPath(datacenter)
	if uris := chain[0].URIs; len(uris) != 1 || !strings.HasPrefix(uris[0].String(), agents) {
		return fmt.Errorf("the certificate is not a client agent's: it is for %v", uris)
	}
	return nil
}
