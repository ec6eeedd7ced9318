package enrol

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/wait"
)

const (
	// reportEvery bounds how long a change of the servers' addresses goes unsaved, or a failed save unrepeated.
	reportEvery = time.Minute
	// replyGrace is how much longer than its wait a report may take, with the leader's election and write.
	replyGrace   = 30 * time.Second
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second // well within stepWait
	lookUpEvery  = 30 * time.Second
	// startWait is how long an agent that lacks its keys waits for them before it opens its ports.
	startWait = 3 * time.Second
)

// ErrEvicted ends a Follower.
var ErrEvicted = errors.New("this machine was evicted from the cluster. To bring it back, see docs/reference/membership.md")

// A Follower keeps an agent's Credentials current.
type Follower struct {
	Credentials *Credentials
	TLS         *tlsconf.Current
	// LookUp returns the cluster ports of the hosts in retry_join.
	LookUp func(context.Context) []string
	Logger hclog.Logger

	gossiped func() []string
	lookedUp []string
	nextLook time.Time
	saved    Identity
	// notBefore keeps an agent whose clock is far ahead from renewing without a pause.
	notBefore time.Time
}

func (f *Follower) connect(self *cluster.Server) *cluster.Upstream {
	return cluster.NewUpstream(cluster.UpstreamConfig{Dialer: cluster.Dialer{TLS: f.TLS, Enrols: true}, Self: self, Servers: f.servers})
}

func (f *Follower) servers() []string {
	all := slices.Concat(f.Credentials.Identity().Servers, f.lookedUp)
	if f.gossiped != nil {
		all = append(all, f.gossiped()...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Start tries briefly to get what a new agent lacks, or one that was off for long. If it fails, Run goes on trying.
func (f *Follower) Start(ctx context.Context) {
	p := f.Credentials.current.Load()
	if p.Bundle.GossipKeys != nil && time.Now().Before(p.pair.Leaf.NotAfter) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	upstream := f.connect(nil)
	defer upstream.Close()
	_ = f.exchange(ctx, upstream)
}

// Run calls apply after each answer of the leader, until ctx ends or the machine is evicted.
// self is nil on a client agent, and gossiped returns the cluster ports that gossip knows.
func (f *Follower) Run(ctx context.Context, self *cluster.Server, gossiped func() []string, apply func()) error {
	f.gossiped = gossiped
	upstream := f.connect(self)
	defer upstream.Close()
	retry := wait.NewBackoff(firstPause, longestPause)
	var nextWarning time.Time
	for ctx.Err() == nil {
		f.save()
		err := f.exchange(ctx, upstream)
		if wire.StatusOf(err) == statusEvicted {
			return ErrEvicted
		}
		if err == nil {
			apply()
			retry.Reset()
			nextWarning = time.Now().Add(replyGrace) // an election is not worth a warning
			continue
		}
		if ctx.Err() == nil && time.Now().After(nextWarning) {
			nextWarning = time.Now().Add(reportEvery)
			f.Logger.Warn("could not ask the leader for this agent's certificate and keys, and will retry", "error", err)
		}
		if time.Now().After(f.nextLook) {
			f.lookedUp = f.LookUp(ctx)
			f.nextLook = time.Now().Add(lookUpEvery)
		}
		retry.Sleep(ctx)
	}
	f.save()
	return nil
}

// exchange sends one report, and installs the answer.
func (f *Follower) exchange(ctx context.Context, upstream *cluster.Upstream) error {
	c := f.Credentials
	if err := c.install(c.Identity()); err != nil { // a server renews its certificate even without a leader
		return err
	}
	p := c.current.Load()
	left := max(time.Until(c.renewalTime(p)), time.Until(f.notBefore))
	r := report{
		BundleDigest: p.Bundle.digest(), Address: c.address, Issuer: p.pair.Leaf.AuthorityKeyId, CertificateExpires: p.pair.Leaf.NotAfter,
		WantsCertificate: left <= 0, Wait: min(max(left, 0), reportEvery),
	}
	ctx, cancel := context.WithTimeout(ctx, r.Wait+replyGrace)
	defer cancel()
	var u update
	if err := call(ctx, upstream, bundlePath, r, &u); err != nil {
		return err
	}
	id := p.Identity
	id.ManagementToken = "" // the leader knows this machine, so the cluster has been founded
	if u.Bundle != nil {
		id.Bundle = *u.Bundle
	}
	if u.Certificate != nil {
		id.Certificate = u.Certificate
	}
	if f.gossiped != nil && len(f.gossiped()) > 0 {
		id.Servers = f.gossiped()
	}
	if err := c.install(id); err != nil {
		return err
	}
	if leaf := c.Certificate().Leaf; u.Certificate != nil {
		f.notBefore = time.Now().Add(min(lifeOf(leaf)/4, reportEvery))
		f.Logger.Info("got this agent's certificate", "valid_until", leaf.NotAfter)
	}
	return nil
}

// save writes the identity if it has changed. The agent can do without: its key is on disk, and gets it all the rest.
func (f *Follower) save() {
	id := f.Credentials.Identity()
	if reflect.DeepEqual(id, f.saved) {
		return
	}
	if err := f.Credentials.save(); err != nil {
		f.Logger.Warn("could not save this agent's certificate and keys, and will retry", "error", err)
		return
	}
	f.saved = id
}
