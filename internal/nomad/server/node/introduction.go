package node

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/tlsconf"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/pool"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// An Enforcement says what a new node must show.
type Enforcement string

// The first three are Nomad's values of client_introduction.enforcement.
const (
	EnforceNone   Enforcement = "none"
	EnforceWarn   Enforcement = "warn"
	EnforceStrict Enforcement = "strict" // an introduction token, whatever else it has
	// EnforceAny, the default with ACLs on, also takes a certificate, the gossip key, or a node on loopback.
	EnforceAny Enforcement = "any"
)

// Refuses reports whether a stranger is kept from becoming a node.
func (e Enforcement) Refuses() bool { return e == EnforceStrict || e == EnforceAny }

// A Signer makes and reads introduction tokens.
type Signer interface {
	SignIntroduction(r *route.Request, i nodeapi.Introduction, ttl time.Duration) (string, error)
	// ReadIntroduction's error holds no part of the token.
	ReadIntroduction(s *store.Snapshot, token acl.Secret, now time.Time) (nodeapi.Introduction, error)
}

// IntroductionSettings are the server.client_introduction block.
type IntroductionSettings struct {
	Enforcement Enforcement
	DefaultTTL  time.Duration `key:"default_identity_ttl"`
	MaxTTL      time.Duration `key:"max_identity_ttl"`
}

// DefaultIntroductionSettings are Nomad's. The usual Enforcement depends on whether ACLs are on.
var DefaultIntroductionSettings = IntroductionSettings{DefaultTTL: 5 * time.Minute, MaxTTL: 30 * time.Minute}

// Introductions is how the servers admit new nodes. The zero value admits all.
type Introductions struct {
	IntroductionSettings
	Signer Signer
	// Pins returns the pins of the servers' keys, once all servers speak TLS. It may be nil.
	Pins func() []tlsconf.Pin
}

func (i Introductions) pins() []tlsconf.Pin {
	if i.Pins == nil {
		return nil
	}
	return i.Pins()
}

const maxNameBytes = 512

func (i Introductions) route() route.Route {
	return route.Route{
		Pattern: "PUT /v1/acl/identity/client-introduction-token", Doc: "Make a token with which new nodes may register",
		Needs: []acl.Need{acl.NomadNodeWrite.Need()}, MaxBody: 4 << 10, Handle: i.create,
	}
}

func (i Introductions) create(r *route.Request) (any, error) {
	var asked struct {
		NodeName, NodePool string
		TTL                wire.Duration
	}
	if err := r.DecodeOptional(&asked); err != nil {
		return nil, err
	}
	intro := nodeapi.Introduction{Name: asked.NodeName, Pool: cmp.Or(asked.NodePool, api.NodePoolDefault)}
	ttl := cmp.Or(time.Duration(asked.TTL), i.DefaultTTL)
	most := i.MaxTTL
	switch {
	case ttl < time.Second:
		return nil, wire.BadRequest("TTL must be at least 1s")
	case len(intro.Name) > maxNameBytes:
		return nil, wire.BadRequest("NodeName can have at most %d bytes", maxNameBytes)
	case intro.Pool == api.NodePoolAll:
		return nil, wire.BadRequest("a node cannot be in the node pool %q alone", intro.Pool)
	case ttl > most:
		r.Warn(fmt.Sprintf("the token lasts %s, which is the servers' client_introduction.max_identity_ttl", most))
		ttl = most
	}
	if err := pool.CheckName(intro.Pool); err != nil {
		return nil, err
	}
	intro.Pins = i.pins()
	token, err := i.Signer.SignIntroduction(r, intro, ttl)
	return api.ACLIdentityClientIntroductionTokenResponse{JWT: token}, err
}

// isIntroduced reports whether n needs no introduction. A node that changes its pool needs one, or a token's pool would bind nothing.
func isIntroduced(s *store.Snapshot, n *state.Node) bool {
	if stored := state.Nodes.Get(s, n.ID); stored != nil {
		return stored.SecretDigest == n.SecretDigest && stored.NodePool == n.NodePool
	}
	d := formerNodes.Get(s, n.ID)
	return d != nil && !d.Purged && d.SecretDigest == n.SecretDigest && d.Pool == n.NodePool
}

// checkIntroduction refuses a node that is new and has not shown what it must.
func (h *Heartbeats) checkIntroduction(r *route.Request, n *state.Node) error {
	mode := cmp.Or(h.introductions.Enforcement, EnforceNone)
	if mode == EnforceNone || isIntroduced(r.State, n) || mode == EnforceAny && cluster.Authenticated(r.Context()) {
		return nil
	}
	why := h.introductions.check(r, n)
	if why == nil {
		return nil
	}
	h.introductionWarnings.Do(func() {
		h.logger.Warn("a new node has no introduction", "name", fmt.Sprintf("%.128s", n.Name), "from", r.RemoteAddr, "refused", mode.Refuses(), "cause", why)
	})
	if !mode.Refuses() {
		return nil
	}
	needs := "a certificate, the gossip key or an introduction token"
	if mode == EnforceStrict {
		needs = "an introduction token"
	}
	return wire.Errorf(http.StatusForbidden, "Permission denied: a node that is new, purged or in another pool than before needs %s\nbecause: %v\n"+
		"to allow: run `nomad node intro create -node-pool %s`, and put the token in the file %s in the node's state directory", needs, why, n.NodePool, nodeapi.IntroTokenFile)
}

func (i Introductions) check(r *route.Request, n *state.Node) error {
	if r.Secret() == "" {
		return errors.New("it showed no introduction token")
	}
	intro, err := i.Signer.ReadIntroduction(r.State, r.Secret(), time.Now())
	switch {
	case err != nil:
		return err
	case intro.Name != "" && intro.Name != n.Name:
		return fmt.Errorf("its token is for the node name %q, not %.128q", intro.Name, n.Name)
	case intro.Pool != n.NodePool:
		return fmt.Errorf("its token is for the node pool %q, not %q", intro.Pool, n.NodePool)
	}
	return nil
}
