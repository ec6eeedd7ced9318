package local

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
)

// A syncPass compares the agent's entries with the catalog's, and updates the catalog.
type syncPass struct {
	*Registry
	*entries // what the agent had when the pass began
	changes  changes
	covers   uint64 // syncProgress.wanted when the pass began
	full     bool

	storedServices map[string]*catalog.Service
	storedChecks   map[string]*catalog.Check
	// The steps run in this order. A check that is no longer wanted goes last,
	// so that its service is never without checks, and healthy, in between.
	before, writes, after []func(context.Context) error
}

func (p *syncPass) run(ctx context.Context) error {
	p.begin()
	stored, err := p.read(ctx)
	if err != nil {
		return err
	}
	p.plan(stored)
	for _, steps := range [][]func(context.Context) error{p.before, p.writes, p.after} {
		var group errgroup.Group
		group.SetLimit(parallelWrites)
		for _, step := range steps {
			group.Go(func() error { return step(ctx) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// begin takes over the work that has been asked for so far.
func (p *syncPass) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = p.Registry.entries
	p.covers = p.progress.wanted
	p.full = p.progress.full
	p.changes = p.progress.changes
	p.progress.full = false
	p.progress.changes = newChanges()
}

// read returns the catalog's side of what the pass covers. It makes the pass a full one if the node's row is not the agent's,
// since the node may have been removed. A changed service would then come back without the node's checks, and seem healthy.
func (p *syncPass) read(ctx context.Context) (catalog.NodeEntries, error) {
	if !p.full {
		stored, err := p.catalog.readNode(ctx, p.changes.query())
		if err != nil || p.isOwnNode(stored.Node) {
			return stored, err
		}
		p.full = true
	}
	return p.catalog.readNode(ctx, "")
}

func (p *syncPass) isOwnNode(stored *catalog.Node) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.settings.Node.Same(stored)
}

func (p *syncPass) plan(stored catalog.NodeEntries) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.progress.compared {
		p.progress.compared = true
		p.adoptResults(stored.Checks)
	}
	if node := p.settings.Node; !node.Same(stored.Node) {
		p.before = append(p.before, func(ctx context.Context) error { return p.catalog.writeAsNode(ctx, "", node) })
	}
	p.planRemovals(stored)
	if p.full {
		p.planAll()
	} else {
		p.planChanged()
	}
}

func (p *syncPass) planChanged() {
	for id := range p.changes.services {
		if s := p.services[id]; s != nil {
			p.planService(s)
		}
	}
	for id := range p.changes.checks {
		if chk := p.checks[id]; chk != nil && chk.ServiceID == "" {
			p.planCheck(chk)
		}
	}
}

// plans reports whether the pass brings chk up to date.
func (p *syncPass) plans(chk *checkEntry) bool {
	return p.full || p.changes.checks[chk.ID] || p.changes.services[chk.ServiceID]
}

func (p *syncPass) planAll() {
	for _, s := range p.services {
		p.planService(s)
	}
	for _, chk := range p.checksOf[""] {
		p.planCheck(chk)
	}
}

// planRemovals removes the rows that the agent no longer has. It also removes a row whose ID has
// passed to another service, since the new service's token may have no right to replace it.
func (p *syncPass) planRemovals(stored catalog.NodeEntries) {
	remove := func(steps *[]func(context.Context) error, d catalog.Deregistration) {
		*steps = append(*steps, func(ctx context.Context) error { return p.catalog.writeAsNode(ctx, "/deregister", d) })
	}
	p.storedServices = map[string]*catalog.Service{}
	p.storedChecks = map[string]*catalog.Check{}
	for _, row := range stored.Services {
		switch s := p.services[row.ID]; {
		case !p.full && !p.changes.services[row.ID],
			s != nil && s.Row.Need(acl.ServiceWrite) == row.Need(acl.ServiceWrite),
			s == nil && row.ID == catalog.ServerService:
			p.storedServices[row.ID] = row
		default:
			remove(&p.before, catalog.Deregistration{ServiceID: row.ID})
		}
	}
	for _, row := range stored.Checks {
		switch chk := p.checks[row.CheckID]; {
		case row.CheckID == catalog.SerfCheckID:
		case row.ServiceID != "" && p.storedServices[row.ServiceID] == nil: // it goes with its service
		case chk != nil && chk.ServiceID == row.ServiceID:
			p.storedChecks[row.CheckID] = row
		case chk != nil && p.plans(chk):
			remove(&p.before, catalog.Deregistration{CheckID: row.CheckID})
		case chk == nil && (p.full || p.changes.checks[row.CheckID]):
			remove(&p.after, catalog.Deregistration{CheckID: row.CheckID})
		}
	}
}

func (p *syncPass) planService(s *serviceEntry) {
	id := s.Row.ID
	stored := p.storedServices[id]
	checks := p.checksOf[id]
	if s.Row.EnableTagOverride && !s.sync.edited && stored != nil && !slices.Equal(stored.Tags, s.row().Tags) {
		s.tags = append([]string{}, stored.Tags...)
		p.changed.Fire()
	}
	if s.row().Same(stored) {
		s.sync = syncState{settled: true}
		for _, chk := range checks {
			p.planCheck(chk)
		}
		return
	}
	if !p.full && s.sync.rejected() && !slices.ContainsFunc(checks, func(chk *checkEntry) bool { return !chk.sync.settled }) {
		return
	}
	// Its checks go in the same write, or it would seem healthy until they follow.
	reg := catalog.Registration{Service: s.row()}
	states := []*syncState{&s.sync}
	for _, chk := range checks {
		reg.Checks = append(reg.Checks, *p.row(p.config.NodeName, chk))
		states = append(states, &chk.sync)
	}
	p.planWrite("service", id, p.token(s.Token, s.FromFile), reg, states)
}

func (p *syncPass) planCheck(chk *checkEntry) {
	row := p.row(p.config.NodeName, chk)
	stored := p.storedChecks[chk.ID]
	compared := *row
	if stored != nil && chk.outputDelay.isSet() {
		compared.Output = stored.Output
	}
	if compared.Same(stored) {
		chk.sync = syncState{settled: true}
	} else if p.full || !chk.sync.rejected() {
		p.planWrite("check", chk.ID, p.token(chk.Token, chk.FromFile), catalog.Registration{Checks: []catalog.Check{*row}}, []*syncState{&chk.sync})
	}
}

// planWrite adds a registration whose outcome goes to states. If the catalog
// rejects it, the pass goes on with the other entries.
func (p *syncPass) planWrite(kind, id string, token acl.Secret, reg catalog.Registration, states []*syncState) {
	node := p.settings.Node
	p.writes = append(p.writes, func(ctx context.Context) error {
		err := p.catalog.register(ctx, token, "SYNC "+kind+" "+id, node, reg)
		refusal, refused := errors.AsType[*Refusal](err)
		if _, invalid := errors.AsType[rejection](err); err != nil && !refused && !invalid {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		switch last := states[0].failure; {
		case err == nil:
			p.config.Logger.Debug("synced "+kind, kind, id)
		case last != nil && last.Error() == err.Error():
		case refused:
			p.config.Logger.Warn("ACLs keep a "+kind+" out of the catalog", kind, id, "reason", refusal.Explanation, "decision", refusal.Decision)
		default:
			p.config.Logger.Warn("the catalog rejects a "+kind, kind, id, "error", err)
		}
		for _, state := range states {
			*state = syncState{settled: true, failure: err, edited: state.edited && err != nil}
		}
		return nil
	})
}
