// Package keys keeps the root keyring, which encrypts variables and signs the
// identities of workloads.
//
// The keys are rows like any other, so whoever holds a server's data directory
// or a snapshot holds them too. No route returns their private parts.
package keys

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

const (
	cipherBytes = 32
	signingBits = 2048
)

// material is a private key. It does not print.
type material []byte

func (material) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("<hidden>")) }

// A Key is a stored root key. Replies hold only the embedded RootKeyMeta.
type Key struct {
	api.RootKeyMeta
	Cipher  material `cbor:"Cipher" json:"-"`  // AES-256
	Signing material `cbor:"Signing" json:"-"` // RSA, in PKCS #1 like Public
	Public  []byte
	// The index and time at which the key stopped being the active one. It signed for no allocation made later.
	RetireIndex uint64 `cbor:",omitempty"`
	RetireTime  int64  `cbor:",omitempty"`
}

var (
	// Table holds the keys by ID.
	Table = store.NewTable("root-keys", func(k *Key) string { return k.KeyID })
	// ByState finds the keys by their api.RootKeyState.
	ByState = store.NewIndex(Table, func(k *Key) []string { return []string{string(k.State)} })
)

func init() {
	store.Enum[api.RootKeyState](store.Level1, api.RootKeyStateActive, api.RootKeyStateInactive, api.RootKeyStateRekeying, api.RootKeyStatePrepublished)
	store.Enum(store.Level1, api.EncryptionAlgorithmAES256GCM)
}

// Active returns the key that encrypts and signs, or nil before the first leader has made one.
func Active(s *store.Snapshot) *Key { return ByState.First(s, string(api.RootKeyStateActive)) }

// Rekeying returns one of the keys from which a full rotation is to move every secret, or nil.
func Rekeying(s *store.Snapshot) *Key { return ByState.First(s, string(api.RootKeyStateRekeying)) }

// Generate returns a new key, to be stored with Add.
func Generate() (Key, error) {
	signing, err := rsa.GenerateKey(rand.Reader, signingBits)
	if err != nil {
		return Key{}, fmt.Errorf("generate a signing key: %w", err)
	}
	k := Key{
		RootKeyMeta: api.RootKeyMeta{KeyID: uuid.NewString(), Algorithm: api.EncryptionAlgorithmAES256GCM},
		Cipher:      make(material, cipherBytes), Signing: x509.MarshalPKCS1PrivateKey(signing), Public: x509.MarshalPKCS1PublicKey(&signing.PublicKey),
	}
	_, err = rand.Read(k.Cipher)
	return k, err
}

// A Box is an encrypted secret.
type Box struct {
	KeyID string
	Data  []byte
}

func (k *Key) aead() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.Cipher)
	if err != nil {
		return nil, fmt.Errorf("root key %s: %w", k.KeyID, err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts secret so that it opens for the same owner only.
func (k *Key) Seal(secret []byte, owner string) (Box, error) {
	aead, err := k.aead()
	if err != nil {
		return Box{}, err
	}
	return Box{k.KeyID, aead.Seal(nil, nil, secret, []byte(owner))}, nil
}

// Open returns the secret in b.
func (b Box) Open(s *store.Snapshot, owner string) ([]byte, error) {
	k := Table.Get(s, b.KeyID)
	if k == nil {
		return nil, fmt.Errorf("root key %s has been deleted", b.KeyID)
	}
	aead, err := k.aead()
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, b.Data, []byte(owner))
}
