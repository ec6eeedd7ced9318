package proxy

import (
	"errors"
	"net"
	"sync"

	"muster/internal/lib/listener"
)

// A listenerSet is a set of listeners, and the connections that came in by them.
type listenerSet struct {
	name        string // for the log
	serve       func(conn net.Conn, bound endpoint)
	listeners   map[endpoint]net.Listener
	connections sync.WaitGroup // and the accept loops
}

// open makes d listen on exactly the wanted endpoints, and reports whether it does.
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
		} else if err != nil { // out of file descriptors, as a rule
			p.log.warn("cannot accept a connection", "error", err)
			sleep(p.alive, firstRetry)
			continue
		}
		set.connections.Go(func() {
			defer p.closeOnAbort(conn)()
			set.serve(conn, bound)
		})
	}
}
