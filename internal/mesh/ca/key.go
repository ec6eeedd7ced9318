package ca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/lib/tlsconf"
)

const defaultKeyType = "ec"

// keySizes lists the bits that each type of key may have, the usual size first.
var keySizes = map[string][]int{"ec": {256, 384, 521}, "rsa": {2048, 3072, 4096}}

func checkKeySize(keyType string, bits int) error {
	if !slices.Contains(keySizes[keyType], bits) {
		return fmt.Errorf("a key must be ec with one of %v bits, or rsa with one of %v", keySizes["ec"], keySizes["rsa"])
	}
	return nil
}

// newKey makes a key of a type and size that checkKeySize accepts. 0 bits means the type's usual size.
func newKey(keyType string, bits int) (crypto.Signer, error) {
	if bits == 0 {
		bits = keySizes[keyType][0]
	}
	if keyType == "rsa" {
		return rsa.GenerateKey(rand.Reader, bits)
	}
	return ecdsa.GenerateKey(map[int]elliptic.Curve{256: elliptic.P256(), 384: elliptic.P384(), 521: elliptic.P521()}[bits], rand.Reader)
}

func describeKey(key crypto.PublicKey) (keyType string, bits int) {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return "ec", key.Params().BitSize
	case *rsa.PublicKey:
		return "rsa", key.N.BitLen()
	}
	return "", 0
}

func sameKey(a crypto.Signer, b crypto.PublicKey) bool {
	return a.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(b)
}

// encodeKey gives an elliptic key the form that Consul's leaves have.
func encodeKey(key crypto.Signer) (_ acl.Secret, err error) {
	block := &pem.Block{Type: "PRIVATE KEY"}
	if ec, ok := key.(*ecdsa.PrivateKey); ok {
		block.Type = "EC PRIVATE KEY"
		block.Bytes, err = x509.MarshalECPrivateKey(ec)
	} else {
		block.Bytes, err = x509.MarshalPKCS8PrivateKey(key)
	}
	return acl.Secret(pem.EncodeToMemory(block)), err
}

// parseKey reads a private key in PEM. Its errors hold no part of the key.
func parseKey(text acl.Secret) (crypto.Signer, error) {
	block, rest := pem.Decode(tlsconf.TidyPEM([]byte(text)))
	for block != nil && !strings.HasSuffix(block.Type, "PRIVATE KEY") { // openssl writes the curve first
		block, rest = pem.Decode(rest)
	}
	if block != nil {
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(crypto.Signer); ok {
			return key, nil
		}
	}
	return nil, errors.New("it is not an unencrypted private key in PEM")
}

func encodeCertificate(cert *x509.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}))
}

func parseCertificate(text string) (*x509.Certificate, error) {
	block, rest := pem.Decode(tlsconf.TidyPEM([]byte(text)))
	if more, _ := pem.Decode(rest); block == nil || block.Type != "CERTIFICATE" || more != nil {
		return nil, errors.New("it must be one certificate in PEM, and nothing else")
	}
	return x509.ParseCertificate(block.Bytes)
}
