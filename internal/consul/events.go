package consul

import (
	"sync/atomic"

	"muster/internal/consul/catalog"
	"muster/internal/consul/event"
	"muster/internal/consul/local"
)

// An EventLog receives user events from gossip. Gossip starts before New has loaded
// the agent's services, and until then an event that names a service matches none.
type EventLog struct {
	*event.Log
	registry atomic.Pointer[local.Registry]
}

// NewEventLog returns the log of the agent with that name.
func NewEventLog(nodeName string) *EventLog {
	l := new(EventLog)
	l.Log = event.NewLog(nodeName, l.services)
	return l
}

func (l *EventLog) services() []*catalog.Service {
	if registry := l.registry.Load(); registry != nil {
		return registry.Services()
	}
	return nil
}
