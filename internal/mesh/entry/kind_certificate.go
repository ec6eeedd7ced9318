package entry

import (
	"crypto/tls"
	"strings"

	"muster/internal/acl"
	"muster/internal/store"
)

// The kinds that hold a certificate for the listeners of API gateways, or name its files.
const (
	InlineCertificate     Kind = "inline-certificate"
	FileSystemCertificate Kind = "file-system-certificate"
)

// A KeyPair is the body of an inline-certificate entry. Only a gateway that uses it is given the key.
type KeyPair struct {
	Certificate string
	PrivateKey  acl.Secret `bexpr:"-"`
}

// KeyFiles is the body of a file-system-certificate entry. The files are beside each gateway.
type KeyFiles struct{ Certificate, PrivateKey string }

type (
	keyPairDocument struct {
		*Header
		*KeyPair
	}
	keyFilesDocument struct {
		*Header
		*KeyFiles
	}
)

func init() {
	register(kindSpec{
		name:     InlineCertificate,
		level:    store.Level2,
		order:    14,
		initBody: func(e *Entry) { e.KeyPair = new(KeyPair) },
		document: documentFunc[keyPairDocument](func(e *Entry) keyPairDocument { return keyPairDocument{&e.Header, e.KeyPair} }),
		normalize: func(p *parser, e *Entry) {
			p.requireName(e.Name)
			p.require("PrivateKey", e.KeyPair.PrivateKey != acl.Hidden, "PrivateKey is %s, as it is in every reply: give the key itself", acl.Hidden)
			holdsKey := strings.Contains(e.KeyPair.Certificate, "PRIVATE KEY") // a parser of PEM would skip one that is indented or damaged
			p.require("Certificate", !holdsKey, "Certificate holds a private key, which every reader of the entry would get")
			_, err := tls.X509KeyPair([]byte(e.KeyPair.Certificate), []byte(e.KeyPair.PrivateKey.Reveal()))
			p.require("Certificate", err == nil, "Certificate and PrivateKey must be a pair in PEM: %v", err)
		},
		readNeeds: meshReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
	register(kindSpec{
		name:     FileSystemCertificate,
		level:    store.Level2,
		order:    15,
		initBody: func(e *Entry) { e.KeyFiles = new(KeyFiles) },
		document: documentFunc[keyFilesDocument](func(e *Entry) keyFilesDocument { return keyFilesDocument{&e.Header, e.KeyFiles} }),
		normalize: func(p *parser, e *Entry) {
			p.requireName(e.Name)
			for _, path := range []string{e.KeyFiles.Certificate, e.KeyFiles.PrivateKey} {
				p.require("Certificate", path != "" && !strings.Contains(path, "\n"), "Certificate and PrivateKey must each be the path of a file")
			}
		},
		readNeeds: meshReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}
