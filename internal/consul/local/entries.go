package local

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// Limits on what one agent holds.
const (
	maxServices      = 10_000
	maxChecks        = 20_000
	maxServiceChecks = 256
)

// A serviceEntry is one instance on this agent. Its exported fields never change.
type serviceEntry struct {
	Row      *catalog.Service
	Token    acl.Secret
	FromFile bool
	Parent   string `cbor:",omitempty"` // of a sidecar: the ID of the service that it is registered and deregistered with

	tags []string // the tags in the catalog, if EnableTagOverride let them replace Row's; otherwise nil
	sync syncState
}

func (m servicePart) entry(fromFile bool) *serviceEntry {
	row := m.instance()
	if address, err := netip.ParseAddr(row.Address); err == nil { // Consul adds these, and clients read them
		family := "_ipv6"
		if address.Is4() {
			family = "_ipv4"
		}
		own := catalog.Address{Address: row.Address, Port: row.DefaultPort()}
		row.TaggedAddresses = map[string]catalog.Address{"lan" + family: own, "wan" + family: own}
		maps.Copy(row.TaggedAddresses, m.TaggedAddresses)
	}
	return &serviceEntry{Row: row, Token: m.Token, FromFile: fromFile, Parent: m.parent}
}

// row returns a copy of the instance as it should stand in the catalog.
func (s *serviceEntry) row() *catalog.Service {
	row := *s.Row
	if s.tags != nil {
		row.Tags = s.tags
	}
	return &row
}

// A checkEntry is one check on this agent. Its Definition and FromFile never change. Its exported fields are saved to disk.
type checkEntry struct {
	check.Definition
	FromFile bool
	Result   check.Result
	Expires  time.Time // of a TTL check's result
	// Kind stands for the Definition's type in the saved result of a check from a config file.
	Kind check.Type `cbor:",omitempty"`

	mayBeStale   bool // Result may be older than the one that the catalog got before the agent started
	keepsService bool // being critical does not deregister its service

	stop           context.CancelFunc
	expiry         timer
	deregistration timer // set while the check is critical, if that deregisters its service
	outputDelay    timer // set while a change of output alone waits for check_update_interval
	sync           syncState
}

func newCheckEntry(d check.Definition, fromFile bool) *checkEntry {
	return &checkEntry{Definition: d, FromFile: fromFile, Result: check.Result{Status: d.Status}, Expires: time.Now().Add(d.TTL)}
}

func (m *checkEntry) kind() check.Type { return cmp.Or(m.Kind, m.Type()) }

// entries is a set of services and checks by ID. A change is made to a clone,
// which shares the entries that stay as they are.
type entries struct {
	services map[string]*serviceEntry
	checks   map[string]*checkEntry
	checksOf map[string][]*checkEntry // by service ID, or "" for the node; built by index
}

func (e *entries) clone() *entries {
	next := &entries{services: map[string]*serviceEntry{}, checks: map[string]*checkEntry{}}
	maps.Copy(next.services, e.services)
	maps.Copy(next.checks, e.checks)
	return next
}

// index builds checksOf for a changed set. It refuses a set that is over the limits, or has a check without its service.
func (e *entries) index() error {
	if len(e.services) > maxServices || len(e.checks) > maxChecks {
		return wire.BadRequest("An agent holds at most %d services and %d checks", maxServices, maxChecks)
	}
	e.checksOf = map[string][]*checkEntry{}
	for _, m := range e.checks {
		if m.ServiceID != "" && e.services[m.ServiceID] == nil {
			return wire.BadRequest("Check %q names the ServiceID %q, which does not exist", m.ID, m.ServiceID)
		}
		e.checksOf[m.ServiceID] = append(e.checksOf[m.ServiceID], m)
	}
	for id, checks := range e.checksOf {
		slices.SortFunc(checks, func(a, b *checkEntry) int { return cmp.Compare(a.ID, b.ID) })
		if id != "" && len(checks) > maxServiceChecks+1 { // and one for maintenance
			return wire.BadRequest("Service %q would have more than %d checks", id, maxServiceChecks)
		}
	}
	return nil
}

func (e *entries) putService(s *serviceEntry) {
	if sidecar := e.orphanedBy(s.Row); sidecar != nil {
		e.dropService(sidecar.Row.ID)
	}
	old := e.services[s.Row.ID]
	if old == nil || !s.Row.Same(old.Row) || s.Token != old.Token || s.FromFile != old.FromFile || s.Parent != old.Parent {
		s.sync.edited = !s.FromFile || old != nil && old.Row != nil
		e.services[s.Row.ID] = s
	}
}

// putCheck adds or replaces a check. It keeps the result of the check that m replaces, so that clients
// which register again and again do not take their services out of rotation.
func (e *entries) putCheck(m *checkEntry) {
	old := e.checks[m.ID]
	renews := m.Type() == check.TTL && !m.FromFile
	if old != nil && !renews && old.FromFile == m.FromFile && reflect.DeepEqual(old.Definition, m.Definition) {
		return
	}
	if old != nil && old.kind() == m.Type() && old.ServiceID == m.ServiceID {
		m.Result = old.Result
		m.mayBeStale = old.mayBeStale
		if !renews {
			m.Expires = old.Expires
		}
	}
	e.checks[m.ID] = m
}

func (e *entries) dropChecks(drop func(*checkEntry) bool) {
	maps.DeleteFunc(e.checks, func(_ string, m *checkEntry) bool { return drop(m) })
}

// dropService removes a service with its checks and its sidecar.
func (e *entries) dropService(id string) {
	if sidecar := e.sidecarOf(id); sidecar != nil {
		e.dropService(sidecar.Row.ID)
	}
	delete(e.services, id)
	e.dropChecks(func(m *checkEntry) bool { return m.ServiceID == id })
}

// loadFiles replaces the entries that came from config files. They win over
// entries from the API that have their IDs.
func (e *entries) loadFiles(parts []servicePart, checks []check.Definition) {
	latest := map[string]servicePart{}
	for _, m := range parts {
		latest[m.ID] = m
	}
	for id, s := range e.services {
		if s.FromFile && latest[id].Definition == nil {
			e.dropService(id)
		}
	}
	defined := map[string]check.Definition{}
	for _, m := range parts {
		if latest[m.ID] == m {
			e.putService(m.entry(true))
			for _, c := range m.Checks {
				defined[c.ID] = c
			}
		}
	}
	for id, s := range e.services {
		if s.Parent != "" && e.services[s.Parent] == nil { // the agent stopped between writing a service's file and its sidecar's
			e.dropService(id)
		}
	}
	for _, c := range checks {
		defined[c.ID] = c
	}
	e.dropChecks(func(m *checkEntry) bool { return m.FromFile && defined[m.ID].ID == "" })
	for _, c := range defined {
		e.putCheck(newCheckEntry(c, true))
	}
}

// row returns m as it should stand in the catalog of that node.
func (e *entries) row(node string, m *checkEntry) *catalog.Check {
	row := &catalog.Check{
		Node: node, CheckID: m.ID, Name: m.Name, Status: m.Result.Status, Notes: m.Notes, Output: m.Result.Output,
		ServiceID: m.ServiceID, ServiceTags: []string{}, Type: string(m.Type()), Definition: catalog.NoDefinition,
	}
	if m.Interval > 0 {
		row.Interval = m.Interval.String()
	}
	if m.Timeout > 0 {
		row.Timeout = m.Timeout.String()
	}
	if owner := e.services[m.ServiceID]; owner != nil {
		row.ServiceName = owner.Row.Service
		row.ServiceTags = owner.row().Tags
	}
	return row
}

// rows returns the checks of one service, or for "" of the node.
func (e *entries) rows(node, serviceID string) []*catalog.Check {
	rows := []*catalog.Check{}
	for _, m := range e.checksOf[serviceID] {
		rows = append(rows, e.row(node, m))
	}
	return rows
}
