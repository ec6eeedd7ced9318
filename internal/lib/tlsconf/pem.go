package tlsconf

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 4 << 20
	maxCAFiles  = 4096 // in ca_path
)

// lineBreak also takes what hides a block from encoding/pem: indentation, and
// the byte-order marks of files that were joined.
var lineBreak = regexp.MustCompile(`(?:^|[\r\n\x{feff}])[\s\x{feff}]*`)

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, maxFileSize)
	}
	return TidyPEM(text), nil
}

// TidyPEM returns text in a form in which encoding/pem finds every block.
func TidyPEM(text []byte) []byte { return lineBreak.ReplaceAll(text, []byte("\n")) }

// parseCertificates fails on a damaged block, which encoding/pem would skip.
func parseCertificates(text []byte) (certs []*x509.Certificate, err error) {
	const begin = "-----BEGIN CERTIFICATE-----"
	for i, part := range bytes.Split(text, []byte("\n"+begin))[1:] {
		block, _ := pem.Decode(append([]byte(begin), part...))
		if block == nil || block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("certificate %d is damaged or cut off", i+1)
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", i+1, err)
		}
		certs = append(certs, cert)
	}
	return certs, nil
}

func readCertificates(path string) (text []byte, certs []*x509.Certificate, err error) {
	if text, err = readPEM(path); err != nil {
		return nil, nil, err
	}
	if certs, err = parseCertificates(text); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, certs, nil
}

// ReadPair reads a certificate, with any intermediates after it, and its key.
func ReadPair(certFile, keyFile string) (*tls.Certificate, error) {
	chain, _, err := readCertificates(certFile)
	if err != nil {
		return nil, err
	}
	key, err := readPEM(keyFile)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(key, []byte("ENCRYPTED PRIVATE KEY")) || bytes.Contains(key, []byte("Proc-Type: 4,ENCRYPTED")) {
		return nil, fmt.Errorf("%s needs a passphrase: give the key unencrypted", keyFile)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

func (f Files) readCA() (pool *x509.CertPool, all []FileCertificate, err error) {
	source, paths := f.CAFile, []string{f.CAFile}
	if source == "" {
		source = f.CAPath
		if paths, err = filesUnder(source); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", source, err)
		}
	}
	pool = x509.NewCertPool()
	for _, path := range paths {
		_, certs, err := readCertificates(path)
		if err != nil {
			return nil, nil, err
		}
		for _, cert := range certs {
			pool.AddCert(cert)
			all = append(all, FileCertificate{File: path, Cert: cert, Authority: true})
		}
	}
	if all == nil {
		return nil, nil, fmt.Errorf("%s holds no certificate in PEM", source)
	}
	return pool, all, nil
}

// filesUnder follows links to files, which is how Kubernetes mounts a secret.
func filesUnder(dir string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			paths = append(paths, path)
		}
		if len(paths) > maxCAFiles {
			return fmt.Errorf("more than %d files", maxCAFiles)
		}
		return nil
	})
	return paths, err
}
