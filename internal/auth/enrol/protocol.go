package enrol

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// This file has what machines and the leader send each other. Each request is a PUT of JSON to
// the cluster port, over the TLS in which the caller proves its key and nothing more.
const (
	previewPath = "/v1/muster/machine/preview"
	joinPath    = "/v1/muster/machine/join"
	bundlePath  = "/v1/muster/machine/bundle"

	// statusEvicted tells an agent to stop, with its tasks.
	statusEvicted = http.StatusGone
	maxRequest    = 4 << 10
	maxReply      = 1 << 20
)

// An Applicant is a machine that asks to join.
type Applicant struct {
	Secret  []byte
	Name    string
	NodeID  string
	Address netip.Addr
	// The leader tries these ports at Address. ClusterPort counts only for a server.
	GossipPort, ClusterPort uint16
}

// A Preview is what a machine that may join needs in order to write its files.
type Preview struct {
	Server     bool
	Scheduler  bool // the leader has one
	Datacenter string
	Now        time.Time
	Authority  Authority
	ServerKeys []KeyID
	// These are the addresses of the live servers.
	ClusterPorts, GossipPorts []string
}

// A Bundle is what the leader gives an agent, apart from its certificate.
type Bundle struct {
	Datacenter string
	Authority  Authority
	CAKey      []byte   `json:",omitempty"` // for a server
	GossipKeys [][]byte `json:",omitempty"` // the first encrypts
	ServerKeys []KeyID
	Evicted    []Eviction `json:",omitempty"`
	DNSToken   string     `json:",omitempty"`
}

func (t *Trust) bundle(server bool) Bundle {
	b := Bundle{Datacenter: t.Datacenter, Authority: t.CA.Authority, GossipKeys: t.GossipKeys, ServerKeys: t.Servers, Evicted: t.Evicted}
	if t.NextGossipKey != nil {
		b.GossipKeys = append(slices.Clip(b.GossipKeys), t.NextGossipKey)
	}
	if server {
		b.CAKey = t.CA.Key
	}
	return b
}

func (b Bundle) digest() string {
	encoded, _ := json.Marshal(b) // it has no field that could fail
	return digest(encoded)
}

// A report is what an agent has. The leader answers once it has something else, or after Wait.
type report struct {
	BundleDigest       string
	Address            netip.Addr
	Issuer             []byte // the key identifier of the root that signed its certificate
	CertificateExpires time.Time
	WantsCertificate   bool
	Wait               time.Duration
}

// An update is the answer to a report. Either part may be absent.
type update struct {
	Bundle      *Bundle `json:",omitempty"`
	Certificate []byte  `json:",omitempty"`
}

// call sends a request to the leader. A refusal is a *wire.Error.
func call(ctx context.Context, servers *cluster.Upstream, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := servers.Do(request, cluster.Target{})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return &wire.Error{Status: reply.StatusCode, Message: strings.TrimSpace(string(text))}
	}
	return json.Unmarshal(text, out)
}
