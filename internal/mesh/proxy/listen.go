package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/lib/listener"
	"muster/internal/lib/wait"
)

// A listenerSet is the listeners for one direction of traffic, and the connections that they accepted.
type listenerSet struct {
	name        string // for the log
	frontends   func(*plan) map[endpoint]frontend
	listeners   map[endpoint]net.Listener
	connections sync.WaitGroup // also counts the accept loops

	// draining asks callers of HTTP to close their connections, and the end of closing closes the idle ones.
	draining  atomic.Bool
	closing   context.Context
	closeIdle context.CancelFunc

	mu      sync.Mutex
	servers map[int]*httpServer // by their limit on headers
}

// A frontend serves a connection that a listener has accepted.
type frontend func(net.Conn)

func (set *listenerSet) prepare(alive context.Context, name string, frontends func(*plan) map[endpoint]frontend) {
	set.name = name
	set.frontends = frontends
	set.servers = map[int]*httpServer{}
	set.closing, set.closeIdle = context.WithCancel(alive)
}

// drainSet closes the set's listeners, and returns once its connections have ended.
func (p *Proxy) drainSet(set *listenerSet) {
	p.open(set)
	set.draining.Store(true)
	grace := time.AfterFunc(drainGrace, set.closeIdle)
	defer grace.Stop()
	set.connections.Wait()
}

// open makes set listen on exactly the wanted endpoints, and reports whether all are open.
// Connections outlive the listener that accepted them.
func (p *Proxy) open(set *listenerSet, wanted ...endpoint) (all bool) {
	kept := map[endpoint]net.Listener{}
	for _, bound := range wanted {
		if l := set.listeners[bound]; l != nil {
			kept[bound] = l
			delete(set.listeners, bound)
		}
	}
	for _, l := range set.listeners {
		_ = l.Close()
	}
	set.listeners = kept
	for _, bound := range wanted {
		if kept[bound] != nil {
			continue
		}
		l, err := bound.listen()
		if err != nil {
			p.log.warn("cannot listen, and will keep trying", "for", set.name, "error", err)
			continue
		}
		kept[bound] = l
		p.log.Info("listening", "for", set.name, "address", bound.address)
		set.connections.Go(func() { p.accept(set, l, bound) })
	}
	return len(kept) == len(wanted)
}

func (e endpoint) listen() (net.Listener, error) {
	if e.network == "unix" {
		return listener.Socket{Path: e.address, Mode: e.mode}.Listen()
	}
	return net.Listen(e.network, e.address)
}

func (p *Proxy) accept(set *listenerSet, l net.Listener, bound endpoint) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, as a rule
			p.log.warn("cannot accept a connection", "error", err)
			wait.Sleep(p.alive, firstRetry)
			continue
		}
		set.connections.Go(func() {
			closeConn := p.closeOnAbort(conn)
			defer closeConn()
			if serve := set.frontends(p.plan.Load())[bound]; serve != nil {
				serve(conn)
			}
		})
	}
}
