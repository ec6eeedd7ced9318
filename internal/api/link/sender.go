package link

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// Headers of a request between agents. The first four are URL-escaped.
const (
	agentHeader      = "X-Muster-Agent"
	tokenHeader      = "X-Muster-Token"
	slotHeader       = "X-Muster-Slot"
	purposeHeader    = "X-Muster-Purpose" // present on every Call, even if empty
	secretHeader     = "X-Muster-Node-Secret"
	apiHeader        = "X-Muster-Api"
	levelHeader      = "X-Muster-Level"
	wanHopsHeader    = "X-Muster-Crossings"
	privilegedHeader = "X-Muster-Privileged"
)

// Headers of a server's reply to another agent.
const (
	// RightsHeader has the index of the last change to tokens, roles or policies.
	RightsHeader = "X-Muster-Rights"
	// CallerHeader says whose token the request had, for the sender's audit log. The request asks for it by having it too.
	CallerHeader = "X-Muster-Caller"
	// ReplicatedIndexHeader has, after a write from another datacenter, the index that replication must reach to show it.
	ReplicatedIndexHeader = "X-Muster-Mark"
)

// A Sender is what the agent that sent a request says of itself and of the request. The
// server checks its NodeSecret, and authorises the token afresh. The slot can only make the reply say less.
type Sender struct {
	API        wire.API
	Agent      string // its node's name, or on the Nomad API its node's ID
	NodeSecret acl.Secret
	Level      store.Level // the highest feature level that it knows
	// WANHops is how often the request has crossed the WAN. If it has, Agent is a server of another datacenter.
	WANHops int

	Token acl.Secret
	Slot  string // that the token came from
	// ForItself says that the agent acts on the reply, and does not just pass it on. Purpose then names the request in logs.
	ForItself bool
	Purpose   string
	// Privileged says that the agent's client was on its machine, or showed it a verified certificate.
	Privileged bool
	// WantsCaller asks for CallerHeader.
	WantsCaller bool
	// Batched says that the request is one of a batch, and Confirmed that a quorum has confirmed the leader since that arrived. No header sets them.
	Batched, Confirmed bool
}

// SenderOf reads the headers of a request on the cluster port.
func SenderOf(header http.Header) *Sender {
	unescaped := func(name string) string {
		value, _ := url.QueryUnescape(header.Get(name))
		return value
	}
	s := &Sender{
		Agent:       unescaped(agentHeader),
		NodeSecret:  acl.Secret(header.Get(secretHeader)),
		Level:       store.ParseLevel(header.Get(levelHeader)),
		Token:       acl.Secret(unescaped(tokenHeader)),
		Slot:        unescaped(slotHeader),
		ForItself:   header[purposeHeader] != nil,
		Purpose:     unescaped(purposeHeader),
		Privileged:  header.Get(privilegedHeader) != "",
		WantsCaller: header[CallerHeader] != nil,
	}
	s.WANHops, _ = strconv.Atoi(header.Get(wanHopsHeader))
	if header.Get(apiHeader) != "" {
		s.API = wire.Nomad
	}
	return s
}

const unknownNode = "gossip knows no node"

// Unknown returns the reply to a sender whose node secret gossip has not brought, or not yet. The sender tries again.
func (s *Sender) Unknown() error {
	return wire.Errorf(http.StatusMisdirectedRequest, unknownNode+" %.200q with that node secret", s.Agent)
}

// UnknownTo reports whether the server at address answers that its gossip does not know this agent.
func (l *Link) UnknownTo(ctx context.Context, address string) bool {
	_, err := l.Call(ctx, Call{Method: http.MethodGet, Path: "/v1/status/leader", Target: cluster.Target{Address: address}}, nil)
	return err != nil && strings.Contains(err.Error(), unknownNode)
}
