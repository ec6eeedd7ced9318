// Package keyring serves the routes that list and rotate the gossip keys of every agent.
package keyring

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	maxKeys        = 16 // a member's list must fit in one packet
	maxRelayFactor = 5
	maxNamed       = 20 // agents in one message
	maxBody        = 4 << 10
)

// An API serves the keyring of one pool. The zero API belongs to an agent that does not gossip.
type API struct {
	pool       *cluster.Pool
	datacenter string
	// Managed refuses every request, since the servers give out the keys.
	Managed  bool
	querying chan struct{} // held during a query, since serf mixes up the replies to queries that start together
}

// New returns the API of pool.
func New(pool *cluster.Pool, datacenter string) API {
	return API{pool: pool, datacenter: datacenter, querying: make(chan struct{}, 1)}
}

// An operation is one method of the keyring's routes.
type operation struct {
	op          cluster.KeyOp
	method, doc string
	needs       acl.Permission
}

var operations = []operation{
	{cluster.ListKeys, "GET", "List the gossip keys, with how many agents hold each", acl.KeyringRead},
	{cluster.InstallKey, "POST", "Install a gossip key on every agent", acl.KeyringWrite},
	{cluster.UseKey, "PUT", "Make an installed gossip key the primary", acl.KeyringWrite},
	{cluster.RemoveKey, "DELETE", "Remove a gossip key from every agent", acl.KeyringWrite},
}

func (o operation) route(path string, handle func(*route.Request) (any, error)) route.Route {
	return route.Route{
		Pattern: o.method + " " + path, Doc: o.doc, Needs: []acl.Need{o.needs.Need()}, MayCheck: []acl.Permission{acl.ACLWrite}, MaxBody: maxBody,
		Handle: func(r *route.Request) (any, error) {
			// The holder of a gossip key may be able to become a server, so a default policy of allow is not enough.
			if r.Caller.Authorizer.Decide(o.needs.Need()).Rule == nil {
				if err := r.Require(acl.ACLWrite.Need()); err != nil {
					return nil, err
				}
			}
			return handle(r)
		},
	}
}

// A keyRequest is what a request asks of every agent.
type keyRequest struct {
	op          cluster.KeyOp
	key         []byte
	relayFactor uint8
}

func parse(r *route.Request, op cluster.KeyOp) (keyRequest, error) {
	relayFactor, badRelay := r.Uint("relay-factor")
	localOnly, badLocal := r.Bool("local-only")
	o := keyRequest{op: op, relayFactor: uint8(min(relayFactor, maxRelayFactor))}
	switch err := cmp.Or(badRelay, badLocal); {
	case err != nil:
		return o, err
	case relayFactor > maxRelayFactor:
		return o, wire.BadRequest("Invalid relay-factor: it must be from 0 to %d", maxRelayFactor)
	case op == cluster.ListKeys:
		return o, nil
	case localOnly:
		return o, wire.BadRequest("local-only is for listing keys")
	}
	var body struct{ Key acl.Secret }
	if err := r.Decode(&body); err != nil { // its error can quote the body
		return o, wire.BadRequest(`Request decode failed: send {"Key": "..."}`)
	}
	var err error
	o.key, err = base64.StdEncoding.DecodeString(strings.TrimSpace(body.Key.Reveal()))
	if err != nil || memberlist.ValidateKey(o.key) != nil {
		return o, wire.BadRequest("Invalid key: it must be 16, 24 or 32 bytes in base64; the keygen command makes one")
	}
	return o, nil
}

// do carries out op in the pool.
func (a API) do(r *route.Request, op cluster.KeyOp) ([]listing, error) {
	o, err := parse(r, op)
	if err != nil {
		return nil, err
	}
	if a.Managed {
		return nil, wire.BadRequest("The servers manage this cluster's gossip key, and gossip never carries it. To replace it, run `muster cluster rotate -gossip`")
	}
	if !a.pool.EncryptionEnabled() {
		return nil, wire.BadRequest("Keyring is empty (encryption not enabled): set `encrypt` on every agent")
	}
	select {
	case a.querying <- struct{}{}:
		defer func() { <-a.querying }()
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	if op == cluster.InstallKey { // a new key cuts no agent off, so the keyrings need no check first
		return nil, a.install(r, o)
	}
	rings, err := a.query(r, keyRequest{op: cluster.ListKeys, relayFactor: o.relayFactor}, "Nothing was changed")
	if err != nil {
		return nil, err
	}
	if op == cluster.ListKeys {
		return []listing{a.countKeys(rings)}, nil
	}
	if err := o.check(rings); err != nil {
		return nil, err
	}
	return nil, a.change(r, o)
}

func (a API) install(r *route.Request, o keyRequest) error {
	if keys := a.pool.Keys(); len(keys) >= maxKeys && !slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, o.key) }) {
		return wire.Conflict("The keyring holds %d keys, which is the limit: remove one first", maxKeys)
	}
	return a.change(r, o)
}

// check refuses a request that would leave some agents unable to read the others.
func (o keyRequest) check(rings map[string]cluster.KeyReply) error {
	key := base64.StdEncoding.EncodeToString(o.key)
	var unready []string
	for name, ring := range rings {
		if o.op == cluster.UseKey && !slices.Contains(ring.Keys, key) || o.op == cluster.RemoveKey && ring.PrimaryKey == key {
			unready = append(unready, fmt.Sprintf("%q", name))
		}
	}
	switch {
	case unready == nil:
		return nil
	case o.op == cluster.UseKey:
		return wire.Conflict("Requested key is not in the keyring of %s: install it first", listAgents(unready))
	}
	return wire.Conflict("Removing the primary key is not allowed, and it is the primary of %s: use another first", listAgents(unready))
}

func (a API) change(r *route.Request, o keyRequest) error {
	failed := 0
	for _, m := range a.pool.Members() {
		if m.Status == serf.StatusFailed {
			failed++
		}
	}
	if failed > 0 {
		r.Warn(fmt.Sprintf("Failed members were not reached, and keep their old keys: %d", failed))
	}
	_, err := a.query(r, o, "The others made the change, and it is safe to repeat")
	return err
}

// query returns every live member's reply, or an error that names those that failed or gave none.
func (a API) query(r *route.Request, o keyRequest, outcome string) (map[string]cluster.KeyReply, error) {
	replies, silent, err := a.pool.QueryKeys(r.Context(), o.op, o.key, o.relayFactor)
	if err != nil {
		return nil, err
	}
	var failures []string
	for _, name := range silent {
		failures = append(failures, fmt.Sprintf("%q (no reply)", name))
	}
	for name, reply := range replies {
		if !reply.Result {
			failures = append(failures, fmt.Sprintf("%q (%.200s)", name, reply.Message))
		}
	}
	if failures != nil {
		return nil, wire.Errorf(http.StatusInternalServerError, "%d of %d agents failed to %s: %s. %s",
			len(failures), len(replies)+len(silent), o.op, listAgents(failures), outcome)
	}
	return replies, nil
}

func listAgents(agents []string) string {
	slices.Sort(agents)
	if len(agents) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(agents[:maxNamed], ", "), len(agents)-maxNamed)
	}
	return strings.Join(agents, ", ")
}

// A listing counts the agents of one pool that hold each key.
type listing struct {
	WAN                 bool
	Datacenter, Segment string
	Messages            map[string]string `json:",omitempty"`
	Keys, PrimaryKeys   map[string]int
	NumNodes            int
}

func (a API) countKeys(rings map[string]cluster.KeyReply) listing {
	l := listing{Datacenter: a.datacenter, Messages: map[string]string{}, Keys: map[string]int{}, PrimaryKeys: map[string]int{}, NumNodes: len(rings)}
	for name, ring := range rings {
		for _, key := range ring.Keys {
			l.Keys[key]++
		}
		l.PrimaryKeys[ring.PrimaryKey]++
		if ring.Message != "" {
			l.Messages[name] = ring.Message
		}
	}
	return l
}
