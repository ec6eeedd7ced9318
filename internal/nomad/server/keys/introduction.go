package keys

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// An introduction token is signed like a workload's identity. Only the first names a pool, and only the second an allocation.
type introClaims struct {
	jwt.Claims
	nodeapi.Introduction
}

// SignIntroduction implements node.Signer.
func (ring *Ring) SignIntroduction(r *route.Request, i nodeapi.Introduction, ttl time.Duration) (string, error) {
	s, err := ring.Ready(r)
	if err != nil {
		return "", err
	}
	now := time.Now()
	return sign(Active(s), introClaims{Introduction: i, Claims: jwt.Claims{
		ID: uuid.NewString(), Audience: jwt.Audience{audience}, Subject: strings.Join([]string{"node-introduction", ring.Region, i.Pool, i.Name}, ":"),
		IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(ttl)),
	}})
}

// ReadIntroduction implements node.Signer.
func (*Ring) ReadIntroduction(s *store.Snapshot, token acl.Secret, now time.Time) (nodeapi.Introduction, error) {
	errForeign := errors.New("its token is not an introduction token of this cluster")
	if len(token) > maxJWTBytes {
		return nodeapi.Introduction{}, errForeign
	}
	c, err := verifyAs[introClaims](s, token)
	if err != nil || c.Pool == "" {
		return nodeapi.Introduction{}, errForeign
	}
	if expires := c.Expiry.Time(); !now.Before(expires) {
		return nodeapi.Introduction{}, fmt.Errorf("its token expired at %s", expires.UTC().Format(time.RFC3339))
	}
	return c.Introduction, nil
}

const maxPortSecrets = 4

// PortSecrets returns the secrets of the newest root keys. Servers prove them on the cluster
// port, so that a node which was off while the gossip key was replaced still knows its cluster.
func PortSecrets(s *store.Snapshot) (secrets [][]byte) {
	newest := slices.SortedFunc(Table.Scan(s, ""), func(a, b *Key) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	for _, k := range newest[:min(len(newest), maxPortSecrets)] {
		secrets = append(secrets, k.Cipher)
	}
	return secrets
}
