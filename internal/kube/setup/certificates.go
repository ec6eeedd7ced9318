package setup

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	"muster/internal/lib/tlsconf"
)

const (
	day        = 24 * time.Hour
	caLife     = 3650 * day
	serverLife = 365 * day
	// renewBefore is how long renewal may fail unnoticed before the servers lose each other.
	renewBefore = 120 * day

	certKey = "tls.crt"
	keyKey  = "tls.key"
)

func (p *pass) certificates(ctx context.Context) error {
	// This is read before the key, which is written first: so a certificate without a key is never a race.
	published, err := p.load(ctx, p.Name+"-ca-cert")
	if err != nil {
		return err
	}
	authority, err := p.authority(ctx, published.Data[certKey])
	if err != nil {
		return err
	}
	p.caPEM = certificatesIn(authority.Cert)
	ca, unusable := tls.X509KeyPair(p.caPEM, tlsconf.TidyPEM(authority.Key))
	if unusable == nil && !bytes.Equal(published.Data[certKey], p.caPEM) {
		if err := p.store(ctx, &published, "the CA's certificate", map[string][]byte{certKey: p.caPEM}); err != nil {
			return err
		}
	}
	server, err := p.load(ctx, p.Name+"-server-cert")
	if err != nil {
		return err
	}
	request := p.request()
	good := certificateFits(server, p.caPEM, request)
	if unusable != nil {
		source := p.Name + "-ca-key"
		advice := fmt.Sprintf("Restore it. To start a new CA instead, delete the Secrets %[1]s-ca-key and %[1]s-ca-cert.", p.Name)
		if p.CAKey != (Ref{}) {
			source = p.CAKey.Name
			advice = "Check global.tls.caCert and global.tls.caKey."
		}
		problem := fmt.Sprintf("Secret %s does not hold the key of the CA's certificate, so no certificate can be signed. %s", source, advice)
		if !good {
			return permanent("CAUnusable", "%s", problem)
		}
		p.warn(ctx, "CAUnusable", problem)
		return nil
	}
	if time.Until(ca.Leaf.NotAfter) < renewBefore {
		until := ca.Leaf.NotAfter.Format(time.DateOnly)
		p.warn(ctx, "CAExpiring", fmt.Sprintf("the CA in Secret %s-ca-cert is valid until %s, and must be replaced by then", p.Name, until))
	}
	if good {
		return nil
	}
	issued, err := tlsconf.Issue(&ca, request)
	if err != nil {
		return permanent("CAUnusable", "sign the servers' certificate: %v", err)
	}
	return p.store(ctx, &server, "the servers' certificate", map[string][]byte{certKey: issued.Cert, keyKey: issued.Key})
}

// certificatesIn keeps only a file's certificates, since the result goes to every pod of the mesh and the file may hold the key too.
func certificatesIn(file []byte) (clean []byte) {
	for block, rest := pem.Decode(tlsconf.TidyPEM(file)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			clean = append(clean, pem.EncodeToMemory(block)...)
		}
	}
	return clean
}

// authority returns the operator's CA or the install's own, which it makes if there is no trace of one.
func (p *pass) authority(ctx context.Context, published []byte) (ca tlsconf.Issued, err error) {
	if p.CAKey != (Ref{}) {
		if ca.Cert, err = p.given(ctx, p.CACert); err == nil {
			ca.Key, err = p.given(ctx, p.CAKey)
		}
		return ca, err
	}
	s, err := p.load(ctx, p.Name+"-ca-key")
	if err != nil {
		return ca, err
	}
	if len(published) > 0 {
		return tlsconf.Issued{Cert: published, Key: s.Data[keyKey]}, nil
	}
	if len(s.Data) > 0 {
		return tlsconf.Issued{Cert: s.Data[certKey], Key: s.Data[keyKey]}, nil
	}
	if ca, err = tlsconf.NewCA(time.Now().Add(caLife), nil); err != nil {
		return ca, err
	}
	// The certificate goes along, so that one write settles which CA it is.
	return ca, p.store(ctx, &s, "a new CA", map[string][]byte{certKey: ca.Cert, keyKey: ca.Key})
}

// given reads a key of a Secret that the operator supplies. The Secret may yet appear, so its absence is an error that Run
// retries.
func (p *pass) given(ctx context.Context, ref Ref) ([]byte, error) {
	s, err := p.load(ctx, ref.Name)
	if err == nil && len(s.Data[ref.Key]) == 0 {
		err = fmt.Errorf("there is no Secret %s with the key %q", ref.Name, ref.Key)
	}
	return s.Data[ref.Key], err
}

func (p *pass) request() tlsconf.Request {
	r := tlsconf.Request{Until: time.Now().Add(serverLife)}
	for i, san := range p.SANs {
		if ip := net.ParseIP(san); ip != nil && i > 0 {
			r.IPs = append(r.IPs, ip)
		} else {
			r.Names = append(r.Names, san)
		}
	}
	return r
}

// certificateFits reports whether s holds a certificate of that CA for just the names of r, with time to spare.
func certificateFits(s secret, caPEM []byte, r tlsconf.Request) bool {
	pair, err := tls.X509KeyPair(s.Data[certKey], s.Data[keyKey])
	if err != nil {
		return false
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caPEM)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots})
	return err == nil && time.Until(pair.Leaf.NotAfter) > renewBefore &&
		slices.Equal(pair.Leaf.DNSNames, r.Names) && slices.EqualFunc(pair.Leaf.IPAddresses, r.IPs, net.IP.Equal)
}
