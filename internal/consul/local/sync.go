package local

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/lib/wait"
)

const (
	// fullSyncInterval, plus up to a quarter of jitter, is the time between full
	// passes. Only they retry refused entries and remove strangers: entries on
	// this node that the agent never had.
	fullSyncInterval = time.Minute
	// After a pass that failed, the pause before the next grows from firstRetry to lastRetry.
	firstRetry     = 50 * time.Millisecond
	lastRetry      = 2 * time.Second
	syncPatience   = 2 * time.Second // of a request that waits for its change to reach the catalog
	parallelWrites = 32
)

// progress is how far the sync has come. Each change raises wanted.
type progress struct {
	wanted, done uint64
	full         bool  // the next pass is to be a full one
	failure      error // of the last pass
	passed       wait.Signal
	compared     bool // a pass has read the catalog
}

// syncState is what became of the last attempt to put an entry in the catalog.
type syncState struct {
	settled bool  // the catalog has taken or rejected the entry as it now stands
	failure error // why it is not there
	edited  bool  // the service was registered since it last reached the catalog, so its own tags win
}

func (s *syncState) rejected() bool { return s.settled && s.failure != nil }

// Resync asks for a full pass, as after a restore or a change of token.
func (r *Registry) Resync() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.full = true
	r.requestSync()
}

func (r *Registry) requestSync() {
	r.progress.wanted++
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// awaitSync returns when a pass has covered that change, or the catalog is out of reach or slow.
func (r *Registry) awaitSync(ctx context.Context, change uint64) {
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	for ctx.Err() == nil {
		r.mu.Lock()
		over, passed := r.progress.done >= change || r.progress.failure != nil, r.progress.passed.Next()
		r.mu.Unlock()
		if over {
			return
		}
		select {
		case <-passed:
		case <-ctx.Done():
		}
	}
}

// token returns the secret that an entry is synced with. An empty one means the default slot.
func (r *Registry) token(own acl.Secret, fromFile bool) acl.Secret {
	if own == "" && fromFile {
		return r.config.FileToken()
	}
	return own
}

func (r *Registry) keepInSync() {
	periodic := time.NewTicker(fullSyncInterval + rand.N(fullSyncInterval/4))
	defer periodic.Stop()
	var retry <-chan time.Time
	previous, pause := &entries{}, firstRetry
	for {
		select {
		case <-periodic.C:
			r.Resync()
			continue
		case <-retry:
		case <-r.wake:
		case <-r.running.Done():
			return
		}
		p := &pass{Registry: r, previous: previous}
		err := p.run(r.running)
		if r.running.Err() != nil {
			return
		}
		r.mu.Lock()
		if err != nil && pause < lastRetry && 2*pause >= lastRetry { // once, and not for the moment that joining takes
			r.config.Logger.Warn("cannot sync with the catalog, and will keep trying", "error", err)
		}
		if r.progress.failure, retry = err, nil; err != nil {
			r.progress.full, retry, pause = true, time.After(pause), min(2*pause, lastRetry)
		} else {
			r.progress.done, previous, pause = p.covers, p.current, firstRetry
		}
		r.progress.passed.Fire()
		r.mu.Unlock()
	}
}

// A pass compares the agent's entries with the catalog's, and mends the catalog.
type pass struct {
	*Registry
	previous *entries // what the agent had at the last pass
	current  *entries
	covers   uint64
	full     bool

	storedServices map[string]*catalog.Service
	storedChecks   map[string]*catalog.Check
	// The steps run in this order. A check that is no longer wanted goes last,
	// so that its service is never without checks, and healthy, in between.
	before, writes, after []func(context.Context) error
}

func (p *pass) run(ctx context.Context) error {
	stored, err := p.upstream.node(ctx)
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

func (p *pass) plan(stored catalog.NodeEntries) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.progress.compared {
		p.progress.compared = true
		p.adoptResults(stored.Checks)
	}
	p.current, p.covers, p.full, p.progress.full = p.entries, p.progress.wanted, p.progress.full, false
	if node := p.settings.Node; !node.Same(stored.Node) {
		p.before = append(p.before, func(ctx context.Context) error { return p.upstream.own(ctx, "", node) })
	}
	p.planRemovals(stored)
	for _, s := range p.services {
		p.planService(s)
	}
	for _, m := range p.checksOf[""] {
		p.planCheck(m)
	}
}

// planRemovals also clears away a row whose ID has passed to another service,
// which the new owner's token may have no right to replace.
func (p *pass) planRemovals(stored catalog.NodeEntries) {
	remove := func(steps *[]func(context.Context) error, d catalog.Deregistration) {
		*steps = append(*steps, func(ctx context.Context) error { return p.upstream.own(ctx, "/deregister", d) })
	}
	p.storedServices, p.storedChecks = map[string]*catalog.Service{}, map[string]*catalog.Check{}
	for _, row := range stored.Services {
		switch s := p.services[row.ID]; {
		case s != nil && s.Row.Need(acl.ServiceWrite) == row.Need(acl.ServiceWrite),
			s == nil && (row.ID == catalog.ServerService || !p.full && p.previous.services[row.ID] == nil):
			p.storedServices[row.ID] = row
		default:
			remove(&p.before, catalog.Deregistration{ServiceID: row.ID})
		}
	}
	for _, row := range stored.Checks {
		switch m := p.checks[row.CheckID]; {
		case row.CheckID == catalog.SerfCheckID:
		case row.ServiceID != "" && p.storedServices[row.ServiceID] == nil: // it goes with its service
		case m != nil && m.ServiceID == row.ServiceID:
			p.storedChecks[row.CheckID] = row
		case m != nil:
			remove(&p.before, catalog.Deregistration{CheckID: row.CheckID})
		case p.full || p.previous.checks[row.CheckID] != nil:
			remove(&p.after, catalog.Deregistration{CheckID: row.CheckID})
		}
	}
}

func (p *pass) planService(s *service) {
	id := s.Row.ID
	stored, checks := p.storedServices[id], p.checksOf[id]
	if s.Row.EnableTagOverride && !s.sync.edited && stored != nil && !slices.Equal(stored.Tags, s.row().Tags) {
		s.tags = append([]string{}, stored.Tags...)
		p.changed.Fire()
	}
	if s.row().Same(stored) {
		s.sync = syncState{settled: true}
		for _, m := range checks {
			p.planCheck(m)
		}
		return
	}
	if !p.full && s.sync.rejected() && !slices.ContainsFunc(checks, func(m *monitor) bool { return !m.sync.settled }) {
		return
	}
	// Its checks go in the same write, or it would seem healthy until they follow.
	reg, states := catalog.Registration{Service: s.row()}, []*syncState{&s.sync}
	for _, m := range checks {
		reg.Checks, states = append(reg.Checks, *p.row(p.config.NodeName, m)), append(states, &m.sync)
	}
	p.planWrite("service", id, p.token(s.Token, s.FromFile), reg, states)
}

func (p *pass) planCheck(m *monitor) {
	row, stored := p.row(p.config.NodeName, m), p.storedChecks[m.ID]
	compared := *row
	if stored != nil && m.hold.isSet() {
		compared.Output = stored.Output
	}
	if compared.Same(stored) {
		m.sync = syncState{settled: true}
	} else if p.full || !m.sync.rejected() {
		p.planWrite("check", m.ID, p.token(m.Token, m.FromFile), catalog.Registration{Checks: []catalog.Check{*row}}, []*syncState{&m.sync})
	}
}

// planWrite adds a registration whose outcome goes to states. If the catalog
// rejects it, the pass goes on with the other entries.
func (p *pass) planWrite(kind, id string, token acl.Secret, reg catalog.Registration, states []*syncState) {
	node := p.settings.Node
	p.writes = append(p.writes, func(ctx context.Context) error {
		err := p.upstream.register(ctx, token, "SYNC "+kind+" "+id, node, reg)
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
