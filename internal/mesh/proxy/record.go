package proxy

import (
	"cmp"
	"time"
)

// A direction says what a proxy does for a connection or a request.
type direction string

const (
	inward   direction = "inbound"  // from the mesh to a service
	outbound direction = "outbound" // from the proxy's own service to the mesh
	ingress  direction = "ingress"  // from outside to the mesh
	transit  direction = "transit"  // through a mesh gateway
	exposed  direction = "exposed"  // from outside to an exposed path
)

// A visit is what the metrics and the access log get of a request or, if it has no method, of a connection.
type visit struct {
	direction           direction
	source, destination string
	peer, instance      string
	began               time.Time
	step                step // empty if nothing failed

	method, path, protocol, requestID string
	status                            int
	bytes                             int64 // of the response's body
}

// reach notes the instance that is being tried. Its service may be another than the one that was asked for.
func (v *visit) reach(i *instance) {
	v.instance = i.address
	v.destination = cmp.Or(i.service, v.destination)
}

func (p *Proxy) record(v *visit) {
	current := p.plan.Load()
	if v.direction == "" {
		return
	}
	if current.metrics != nil {
		current.metrics.count(v)
	}
	if current.accessLog != nil && (v.step != stepAccept || !current.quietListeners) {
		current.accessLog.add(v)
	}
}
