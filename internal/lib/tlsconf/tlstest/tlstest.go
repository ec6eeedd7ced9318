// Package tlstest makes authorities and certificates in a test's temporary directories.
package tlstest

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"muster/internal/lib/tlsconf"
)

// ServerName is the name of a server in the default datacenter and domain.
const ServerName = "server.dc1.consul"

// A CA signs certificates for one test.
type CA struct {
	t             testing.TB
	File, KeyFile string
}

// NewCA makes an authority.
func NewCA(t testing.TB) CA {
	t.Helper()
	issued, err := tlsconf.NewCA(time.Now().AddDate(1, 0, 0), nil)
	ca := CA{t: t}
	ca.File, ca.KeyFile = ca.save(issued, err)
	return ca
}

// Issue returns the files of an agent with that name, which trusts ca.
func (ca CA) Issue(name string) tlsconf.Files {
	ca.t.Helper()
	pair, err := tlsconf.ReadPair(ca.File, ca.KeyFile)
	if err != nil {
		ca.t.Fatal(err)
	}
	files := tlsconf.Files{CAFile: ca.File}
	files.CertFile, files.KeyFile = ca.save(tlsconf.Issue(pair, tlsconf.Request{Names: []string{name}, IPs: []net.IP{net.IPv4(127, 0, 0, 1)}, Until: time.Now().AddDate(1, 0, 0)}))
	return files
}

// Trusting returns files with ca as their authority, whoever signed the certificate.
func (ca CA) Trusting(files tlsconf.Files) tlsconf.Files {
	files.CAFile = ca.File
	return files
}

func (ca CA) save(issued tlsconf.Issued, err error) (certFile, keyFile string) {
	ca.t.Helper()
	dir := ca.t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	if err := errors.Join(err, os.WriteFile(certFile, issued.Cert, 0o600), os.WriteFile(keyFile, issued.Key, 0o600)); err != nil {
		ca.t.Fatal(err)
	}
	return certFile, keyFile
}
