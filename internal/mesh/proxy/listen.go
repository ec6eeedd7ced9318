package proxy

import (
	"errors"
	"net"
	"sync"

	"muster/internal/lib/listener"
)

// A door is a set of listeners, and the connections that came in by them.
type door struct {
	name        string // for the log
	serve       func(conn net.Conn, bound endpoint)
	listeners   map[endpoint]net.Listener
	connections sync.WaitGroup // and the accept loops
}

// open makes d listen on exactly the wanted endpoints, and reports whether it does.
// Connections outlive the listener that accepted them.
func (p *Proxy) open(d *door, wanted ...endpoint) (all bool) {
	kept := map[endpoint]net.Listener{}
	for _, bound := range wanted {
		if l := d.listeners[bound]; l != nil {
			kept[bound] = l
			delete(d.listeners, bound)
		}
	}
	for _, l := range d.listeners {
		_ = l.Close()
	}
	d.listeners = kept
	for _, bound := range wanted {
		if kept[bound] != nil {
			continue
		}
		l, err := bound.listen()
		if err != nil {
			p.log.warn("cannot listen, and will keep trying", "for", d.name, "error", err)
			continue
		}
		kept[bound] = l
		p.log.Info("listening", "for", d.name, "address", bound.address)
		d.connections.Go(func() { p.accept(d, l, bound) })
	}
	return len(kept) == len(wanted)
}

func (e endpoint) listen() (net.Listener, error) {
	if e.network == "unix" {
		return listener.Socket{Path: e.address, Mode: e.mode}.Listen()
	}
	return net.Listen(e.network, e.address)
}

func (p *Proxy) accept(d *door, l net.Listener, bound endpoint) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of file descriptors, as a rule
			p.log.warn("cannot accept a connection", "error", err)
			sleep(p.alive, firstRetry)
			continue
		}
		d.connections.Go(func() {
			defer p.hold(conn)()
			d.serve(conn, bound)
		})
	}
}
