package proxy

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"muster/internal/mesh/chain"
)

const maxOutbound = 10_000 // connections from outside the mesh, on all listeners together

// countOutbound counts a connection that does not come from the mesh, and reports whether it is within the limit. Call uncount in any case.
func (p *Proxy) countOutbound() (allowed bool, uncount func()) {
	open := p.outbound.Add(1)
	if open > maxOutbound {
		p.log.warn("refused a connection to an upstream: the proxy has all that it may", "limit", maxOutbound)
	}
	return open <= maxOutbound, func() { p.outbound.Add(-1) }
}

// serveUpstream takes a connection from the local service to an upstream. find returns that upstream as a plan has it, or nil.
func (p *Proxy) serveUpstream(local net.Conn, find func(*plan) *upstream) {
	allowed, uncount := p.countOutbound()
	defer uncount()
	current := p.plan.Load()
	u := find(current)
	if u == nil || !allowed {
		return
	}
	routing, err := u.current(p.alive)
	if err == nil && chain.IsHTTP(routing.protocol) || chain.IsHTTP(u.protocol) {
		p.serveHTTP(&httpConn{Conn: local, set: &p.private, direction: outbound, source: u.self.service, handle: func(latest *plan, x *exchange) bool {
			u := find(latest)
			if u != nil {
				u.serveRequest(x)
			}
			return u != nil
		}}, current.maxHeaderBytes)
		return
	}
	p.carry(local, u, outbound)
}

// carry passes a connection to an upstream without looking at its bytes. Of a chain with routes it takes the last.
func (p *Proxy) carry(local net.Conn, u *upstream, way direction) {
	v := visit{direction: way, source: u.self.service, destination: u.name, peer: local.RemoteAddr().String(), began: time.Now()}
	defer p.record(&v)
	routing, err := u.current(p.alive)
	if err != nil {
		v.step = stepChain
		p.log.warn("cannot connect to an upstream", "upstream", u.name, "error", err)
		return
	}
	remote, err := p.connect(routing.routes[len(routing.routes)-1].pickSplit().resolver, &v)
	if err != nil {
		p.log.warn("cannot connect to an upstream", "upstream", u.name, "error", err)
		return
	}
	defer remote.release()
	pipe(local, remote.conn)
}

// A connection is one to an instance, counted until release closes it.
type connection struct {
	conn    net.Conn
	release func()
}

// connect tries one instance after another, and notes the outcome in v. It sends none of the caller's data, so a failed attempt loses nothing.
func (p *Proxy) connect(r *resolver, v *visit) (_ connection, err error) {
	defer func() { v.step = stepOf(err) }()
	var s search
	if r.balancer.Hashes() && slices.ContainsFunc(r.balancer.HashPolicies, func(h chain.HashPolicy) bool { return h.SourceIP }) {
		s.hash = hashOf(0, endpoint{address: v.peer}.host())
	}
	for p.alive.Err() == nil {
		i, err := r.pick(p.alive, &s)
		if err != nil {
			return connection{}, err
		}
		if s.failure != nil {
			p.log.warn("an instance of an upstream failed, so another is tried", "upstream", i.target.name, "error", s.failure)
		}
		v.reach(i)
		if err := i.target.gate.enterConnection(); err != nil {
			return connection{}, &dialError{stepLimit, err}
		}
		conn, err := i.dial(p.alive, "")
		if err == nil {
			return p.track(i, conn), nil
		}
		i.target.gate.leaveConnection()
		if errors.Is(err, errDenied) { // every other instance would deny it too
			return connection{}, fmt.Errorf("%w; to allow it: %s", err, intentionFix(v.source, i.service))
		}
		s.missed(i, err)
	}
	return connection{}, p.alive.Err()
}

func (p *Proxy) track(i *instance, conn net.Conn) connection {
	i.active.Add(1)
	closeConn := p.closeOnAbort(socket(conn))
	return connection{conn, func() {
		closeConn()
		i.active.Add(-1)
		i.target.gate.leaveConnection()
	}}
}
