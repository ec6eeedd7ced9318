package oidcauth

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/crypto/chacha20poly1305"
)

const (
	// Lifetime is how long a user has to finish a login.
	Lifetime = 10 * time.Minute
	// maxUsed is how many logins may be finished within one Lifetime.
	maxUsed = 1 << 16
)

// A Login is one that has begun. It travels in the state parameter.
type Login struct {
	_           struct{} `cbor:",toarray"`
	Method      uint64   // the auth method's ModifyIndex, which no other method or version of it has
	RedirectURI string
	Note        string // for the token's description

	Expires     int64    // in Unix time
	ClientNonce [16]byte // a digest
	Seed        [32]byte // the nonce and the PKCE verifier are derived from it
}

func (l Login) derive(purpose string) string {
	sum := sha256.Sum256(append(l.Seed[:], purpose...))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

func (l Login) nonce() string    { return l.derive("nonce") }
func (l Login) verifier() string { return l.derive("verifier") }

func digest(clientNonce string) [16]byte {
	sum := sha256.Sum256([]byte(clientNonce))
	return [16]byte(sum[:16])
}

// A Sealer turns logins into state parameters and back, under a key that only this process has.
//
// It remembers a login only once the provider has vouched for its user, so callers
// without an account cannot take up memory, or push out the logins of others.
type Sealer struct {
	key cipher.AEAD

	mu    sync.Mutex
	used  map[[32]byte]int64 // the expiry of each finished login, by its Seed
	swept time.Time
}

// NewSealer returns a Sealer with a fresh key.
func NewSealer() *Sealer {
	secret := make([]byte, chacha20poly1305.KeySize)
	rand.Read(secret)
	key, _ := chacha20poly1305.NewX(secret) // it fails only for a key of another size
	return &Sealer{key: key, used: map[[32]byte]int64{}}
}

// Begin completes l, which has its first three fields, and returns it with its state parameter.
func (s *Sealer) Begin(l Login, clientNonce string, now time.Time) (_ Login, state string, _ error) {
	l.Expires = now.Add(Lifetime).Unix()
	l.ClientNonce = digest(clientNonce)
	rand.Read(l.Seed[:])
	plain, err := cbor.Marshal(l)
	if err != nil {
		return l, "", err
	}
	nonce := make([]byte, s.key.NonceSize())
	rand.Read(nonce)
	return l, base64.RawURLEncoding.EncodeToString(s.key.Seal(nonce, nonce, plain, nil)), nil
}

var (
	errForeignState = errors.New("this leader did not issue the state, so the leader has changed or restarted since the login began: log in again")
	errUsed         = errors.New("the state has been used: log in again")
)

// Open returns the login that a state parameter stands for, if that is still open and the same client began it.
func (s *Sealer) Open(state, clientNonce string, now time.Time) (l Login, _ error) {
	sealed, err := base64.RawURLEncoding.DecodeString(state)
	size := s.key.NonceSize()
	if err != nil || len(sealed) < size {
		return l, errors.New("the state is not one that auth-url gave")
	}
	plain, err := s.key.Open(nil, sealed[:size], sealed[size:], nil)
	if err != nil {
		return l, errForeignState
	}
	if err := cbor.Unmarshal(plain, &l); err != nil {
		return l, err
	}
	sent := digest(clientNonce)
	if subtle.ConstantTimeCompare(sent[:], l.ClientNonce[:]) != 1 {
		return l, errors.New("the ClientNonce is not the one that began the login")
	}
	if now.Unix() >= l.Expires {
		return l, fmt.Errorf("the login was not finished within %s: log in again", Lifetime)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, used := s.used[l.Seed]; used {
		return l, errUsed
	}
	return l, nil
}

// Finish uses up a login whose user the provider has vouched for. It succeeds once for each login.
func (s *Sealer) Finish(l Login, now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.swept) > time.Minute {
		// A login is kept past its expiry for as long as an exchange that began in time can last.
		before := now.Add(-requestTimeout).Unix()
		maps.DeleteFunc(s.used, func(_ [32]byte, expires int64) bool { return expires < before })
		s.swept = now
	}
	if _, used := s.used[l.Seed]; used {
		return errUsed
	}
	if len(s.used) >= maxUsed {
		return fmt.Errorf("%w: %d logins were finished within %s", ErrBusy, maxUsed, Lifetime)
	}
	s.used[l.Seed] = l.Expires
	return nil
}
