package entry

import (
	"cmp"
	"slices"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// A View reads the entries of a state, and notes what it has read, for a blocking query to wait on.
type View struct {
	state *store.Snapshot
	// pending are writes that have not been made. With deleted, they are removals.
	pending  []*Entry
	deleted  bool
	services map[string]chain.Service
	topics   map[store.Topic]bool
}

// NewView returns a view of s.
func NewView(s *store.Snapshot) *View {
	return &View{state: s, services: map[string]chain.Service{}, topics: map[store.Topic]bool{}}
}

// Get returns an entry, or nil.
func (v *View) Get(kind Kind, name string) *Entry {
	v.Watch(kind.TopicOf(name))
	i := slices.IndexFunc(v.pending, func(e *Entry) bool { return e.Kind == kind && e.Name == name })
	switch {
	case i < 0:
		return kind.Get(v.state, name)
	case v.deleted:
		return nil
	}
	return v.pending[i]
}

// All returns the stored entries of a kind.
func (v *View) All(kind Kind) []*Entry {
	v.Watch(kind.Topic())
	return kind.All(v.state)
}

// Watch adds to Topics.
func (v *View) Watch(topic store.Topic) { v.topics[topic] = true }

// Topics returns the topics that are touched when anything that the view has read changes.
func (v *View) Topics() (topics []store.Topic) {
	for topic := range v.topics {
		topics = append(topics, topic)
	}
	return topics
}

// Service returns what the entries say of a service's chain.
func (v *View) Service(name string) chain.Service {
	if known, ok := v.services[name]; ok {
		return known
	}
	body := func(kind Kind, name string) *Entry { return cmp.Or(v.Get(kind, name), new(Entry)) }
	global := cmp.Or(body(ProxyDefaults, "global").Proxy, new(ProxySettings))
	defaults := body(ServiceDefaults, name)
	own := cmp.Or(defaults.Service, new(ServiceSettings))
	service := chain.Service{
		Router: body(ServiceRouter, name).Router, Splitter: body(ServiceSplitter, name).Splitter, Resolver: body(ServiceResolver, name).Resolver,
		Protocol: cmp.Or(own.Protocol, global.protocol()), MeshGateway: cmp.Or(own.MeshGateway.Mode, global.MeshGateway.Mode), Meta: defaults.Meta,
	}
	v.services[name] = service
	return service
}

// protocol returns that of a service which names none.
func (s *ProxySettings) protocol() string {
	config, _, _ := proxyconf.Parse(s.Config) // it was checked when it was stored
	return cmp.Or(config.Protocol, chain.TCP)
}
