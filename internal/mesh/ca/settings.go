package ca

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/store"
)

const (
	year           = 365 * 24 * time.Hour
	defaultLeafTTL = 72 * time.Hour
	defaultRootTTL = 10 * year
	// defaultSigningRate is in certificates a second. It is Consul's.
	defaultSigningRate = 50
)

// Settings configure the CA. A zero field has its default; for the key, that is the active root's type and size.
type Settings struct {
	LeafCertTTL     time.Duration `key:"leaf_cert_ttl"`
	RootCertTTL     time.Duration `key:"root_cert_ttl"` // of the roots made from now on
	PrivateKeyType  string        `key:"private_key_type"`
	PrivateKeyBits  int           `key:"private_key_bits"`
	CSRMaxPerSecond *float64      `key:"csr_max_per_second"` // 0 is no limit
	// PrivateKey, and with it RootCert, supply a root. Only the root's row keeps the key.
	PrivateKey acl.Secret `key:"private_key"`
	RootCert   string     `key:"root_cert"`
}

type settingsRow struct {
	Settings Settings
	store.Stamp
}

var settingsTable = store.NewTable("ca-settings", func(*settingsRow) string { return "" })

func storedSettings(s *store.Snapshot) *settingsRow {
	return cmp.Or(settingsTable.Get(s, ""), new(settingsRow))
}

func (s Settings) leafTTL() time.Duration { return cmp.Or(s.LeafCertTTL, defaultLeafTTL) }
func (s Settings) rootTTL() time.Duration { return cmp.Or(s.RootCertTTL, defaultRootTTL) }
func (s Settings) signingRate() float64 {
	return *cmp.Or(s.CSRMaxPerSecond, new(float64(defaultSigningRate)))
}

// replaceAt returns when a root must be replaced, so that its expiry cuts no leaf short.
func (s Settings) replaceAt(root *Root) time.Time { return root.NotAfter.Add(-2 * s.leafTTL()) }

// Normalize refuses settings that no CA could have. Its errors hold no part of the key.
func (s *Settings) Normalize() error {
	s.PrivateKeyType = strings.ToLower(s.PrivateKeyType)
	switch {
	case s.leafTTL() < time.Hour || s.leafTTL() > year:
		return errors.New("LeafCertTTL must be from 1h to 8760h")
	case s.rootTTL() < 4*s.leafTTL() || s.rootTTL() > 100*year:
		return errors.New("RootCertTTL must be from four times LeafCertTTL to 876000h")
	case s.signingRate() < 0:
		return errors.New("CSRMaxPerSecond cannot be negative")
	}
	if s.PrivateKeyType != "" || s.PrivateKeyBits != 0 {
		s.PrivateKeyType = cmp.Or(s.PrivateKeyType, defaultKeyType)
		if keySizes[s.PrivateKeyType] == nil {
			return errors.New("PrivateKeyType must be ec or rsa")
		}
		if err := checkKeySize(s.PrivateKeyType, cmp.Or(s.PrivateKeyBits, keySizes[s.PrivateKeyType][0])); err != nil {
			return fmt.Errorf("PrivateKeyBits: %w", err)
		}
	}
	return s.normalizeSupplied()
}

func (s *Settings) normalizeSupplied() error {
	var key crypto.Signer
	if s.PrivateKey != "" {
		var err error
		key, err = parseKey(s.PrivateKey)
		if err == nil {
			err = checkKeySize(describeKey(key.Public()))
		}
		if err != nil {
			return fmt.Errorf("PrivateKey: %w", err)
		}
		if !s.allowsKey(describeKey(key.Public())) {
			return errors.New("PrivateKey is not of the PrivateKeyType and PrivateKeyBits that are given")
		}
	}
	if s.RootCert == "" {
		return nil
	}
	cert, err := parseCertificate(s.RootCert)
	switch {
	case err != nil:
		return fmt.Errorf("RootCert: %w", err)
	case !cert.IsCA:
		return errors.New("RootCert is not a CA's certificate")
	case key != nil && !sameKey(key, cert.PublicKey):
		return errors.New("RootCert is not the certificate of PrivateKey")
	}
	s.RootCert = encodeCertificate(cert)
	return nil
}

func (s Settings) allowsKey(keyType string, bits int) bool {
	return cmp.Or(s.PrivateKeyType, keyType) == keyType && cmp.Or(s.PrivateKeyBits, bits) == bits
}

// describes reports whether root is one that s asks for.
func (s Settings) describes(root *Root) bool {
	if s.PrivateKey != "" {
		key, err := parseKey(s.PrivateKey)
		held, heldErr := root.signer()
		if err != nil || heldErr != nil || !sameKey(key, held.key.Public()) {
			return false
		}
	}
	return cmp.Or(s.RootCert, root.RootCert) == root.RootCert && s.allowsKey(root.PrivateKeyType, root.PrivateKeyBits)
}

// key returns the supplied key, or else a new one.
func (s Settings) key() (crypto.Signer, error) {
	if s.PrivateKey != "" {
		return parseKey(s.PrivateKey)
	}
	if s.RootCert != "" {
		return nil, errors.New("RootCert needs its PrivateKey; to have a new root made, leave out both")
	}
	return newKey(cmp.Or(s.PrivateKeyType, defaultKeyType), s.PrivateKeyBits)
}

// settingsReply is Settings as the API gives them. It has no place for a key.
type settingsReply struct {
	LeafCertTTL, RootCertTTL string
	PrivateKeyType           string   `json:",omitempty"`
	PrivateKeyBits           int      `json:",omitempty"`
	CSRMaxPerSecond          *float64 `json:",omitempty"`
	RootCert                 string   `json:",omitempty"`
}

var wholeHours = regexp.MustCompile(`h0m0s$`)

func (s Settings) reply() settingsReply {
	text := func(d time.Duration) string { return wholeHours.ReplaceAllString(d.String(), "h") }
	return settingsReply{text(s.leafTTL()), text(s.rootTTL()), s.PrivateKeyType, s.PrivateKeyBits, s.CSRMaxPerSecond, s.RootCert}
}
