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

func (part servicePart) entry(fromFile bool) *serviceEntry {
	row := part.instance()
	if address, err := netip.ParseAddr(row.Address); err == nil { // Consul adds these, and clients read them
		family := "_ipv6"
		if address.Is4() {
			family = "_ipv4"
		}
		own := catalog.Address{Address: row.Address, Port: row.DefaultPort()}
		row.TaggedAddresses = map[string]catalog.Address{"lan" + family: own, "wan" + family: own}
		maps.Copy(row.TaggedAddresses, part.TaggedAddresses)
	}
	return &serviceEntry{Row: row, Token: part.Token, FromFile: fromFile, Parent: part.parent}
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

func (chk *checkEntry) kind() check.Type { return cmp.Or(chk.Kind, chk.Type()) }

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
	for _, chk := range e.checks {
		if chk.ServiceID != "" && e.services[chk.ServiceID] == nil {
			return wire.BadRequest("Check %q names the ServiceID %q, which does not exist", chk.ID, chk.ServiceID)
		}
		e.checksOf[chk.ServiceID] = append(e.checksOf[chk.ServiceID], chk)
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

// putCheck adds or replaces a check. It keeps the result of the check that chk replaces, so that clients
// which register again and again do not take their services out of rotation.
func (e *entries) putCheck(chk *checkEntry) {
	old := e.checks[chk.ID]
	renews := chk.Type() == check.TTL && !chk.FromFile
	if old != nil && !renews && old.FromFile == chk.FromFile && reflect.DeepEqual(old.Definition, chk.Definition) {
		return
	}
	if old != nil && old.kind() == chk.Type() && old.ServiceID == chk.ServiceID {
		chk.Result = old.Result
		chk.mayBeStale = old.mayBeStale
		if !renews {
			chk.Expires = old.Expires
		}
	}
	e.checks[chk.ID] = chk
}

func (e *entries) dropChecks(drop func(*checkEntry) bool) {
	maps.DeleteFunc(e.checks, func(_ string, chk *checkEntry) bool { return drop(chk) })
}

// dropService removes a service with its checks and its sidecar.
func (e *entries) dropService(id string) {
	if sidecar := e.sidecarOf(id); sidecar != nil {
		e.dropService(sidecar.Row.ID)
	}
	delete(e.services, id)
	e.dropChecks(func(chk *checkEntry) bool { return chk.ServiceID == id })
}

// loadFiles replaces the entries that came from config files. They win over
// entries from the API that have their IDs.
func (e *entries) loadFiles(parts []servicePart, checks []check.Definition) {
	latest := map[string]servicePart{}
	for _, part := range parts {
		latest[part.ID] = part
	}
	for id, s := range e.services {
		if s.FromFile && latest[id].Definition == nil {
			e.dropService(id)
		}
	}
	defined := map[string]check.Definition{}
	for _, part := range parts {
		if latest[part.ID] == part {
			e.putService(part.entry(true))
			for _, c := range part.Checks {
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
	e.dropChecks(func(chk *checkEntry) bool { return chk.FromFile && defined[chk.ID].ID == "" })
	for _, c := range defined {
		e.putCheck(newCheckEntry(c, true))
	}
}

// row returns chk as it should stand in the catalog of that node.
func (e *entries) row(node string, chk *checkEntry) *catalog.Check {
	row := &catalog.Check{
		Node: node, CheckID: chk.ID, Name: chk.Name, Status: chk.Result.Status, Notes: chk.Notes, Output: chk.Result.Output,
		ServiceID: chk.ServiceID, ServiceTags: []string{}, Type: string(chk.Type()), Definition: catalog.NoDefinition,
	}
	if chk.Interval > 0 {
		row.Interval = chk.Interval.String()
	}
	if chk.Timeout > 0 {
		row.Timeout = chk.Timeout.String()
	}
	if owner := e.services[chk.ServiceID]; owner != nil {
		row.ServiceName = owner.Row.Service
		row.ServiceTags = owner.row().Tags
	}
	return row
}

// rows returns the checks of one service, or for "" of the node.
func (e *entries) rows(node, serviceID string) []*catalog.Check {
	rows := []*catalog.Check{}
	for _, chk := range e.checksOf[serviceID] {
		rows = append(rows, e.row(node, chk))
	}
	return rows
}
