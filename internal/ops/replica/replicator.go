package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

const (
	maxCommandBytes = 4 << 20
	// A round costs the primary a list of all keys, so a busy one is asked at most that often.
	minRound = 50 * time.Millisecond
	// After a failure the pause grows from the first to the last.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 3 * time.Second
)

var errGap = errors.New("the primary has a row that it did not send")

// A Replicator is one server's part in replication.
type Replicator struct {
	Server              *cluster.Server
	Datacenter, Primary string
	ACLs                bool
	// Link returns the way to the primary, and Token what is in the replication slot.
	Link   func() (*link.Link, error)
	Token  func() acl.Secret
	Logger hclog.Logger

	mu     sync.Mutex
	status Status
}

// Status is how replication goes on the leader, in the words that clients know.
type Status struct {
	Enabled, Running                                           bool
	SourceDatacenter, ReplicationType, LastErrorMessage        string
	ReplicatedIndex, ReplicatedRoleIndex, ReplicatedTokenIndex uint64
	LastSuccess, LastError                                     time.Time
}

// Failing reports whether the last attempt failed.
func (s Status) Failing() bool { return s.Running && s.LastError.After(s.LastSuccess) }

// Status returns the zero Status in the primary.
func (r *Replicator) Status() Status {
	if r.Datacenter == r.Primary {
		return Status{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s, mark := r.status, sourceOf(r.Server.Store().Snapshot()).Mark
	s.Enabled, s.SourceDatacenter, s.ReplicationType = true, r.Primary, "tokens"
	s.ReplicatedIndex, s.ReplicatedRoleIndex, s.ReplicatedTokenIndex = mark, mark, mark
	return s
}

func (r *Replicator) note(running bool, outcome error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, failing := &r.status, r.status.Failing()
	if s.Running = running; outcome == nil && running {
		if s.LastSuccess = time.Now().UTC(); failing {
			r.Logger.Info("replication from the primary datacenter works")
		}
	} else if outcome != nil {
		line, _, _ := strings.Cut(outcome.Error(), "\n") // the rest of a refusal quotes rules
		if !failing || line != s.LastErrorMessage {
			r.Logger.Warn("cannot replicate from the primary datacenter; the last copy stays in force", "primary", r.Primary, "error", outcome)
		}
		s.LastError, s.LastErrorMessage = time.Now().UTC(), line
	}
}

// LeaderTask keeps a secondary's copy current.
func (r *Replicator) LeaderTask() cluster.LeaderTask {
	duty := cluster.LeaderTask{Name: "replicate from the primary datacenter"}
	if r.Datacenter != r.Primary {
		duty.Run = r.run
	}
	return duty
}

func (r *Replicator) run(ctx context.Context) error {
	defer r.note(false, nil)
	for since, pause := uint64(0), minRound; ; {
		mark, err := r.round(ctx, since)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			pause = minRound
			r.note(true, nil)
		case errors.Is(err, errGap) && since > 0: // such as a token that expired here first
			pause = minRound
		default:
			pause = min(max(2*pause, firstRetry), lastRetry)
			r.note(true, err)
		}
		since = mark
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

// round waits for a change after since and copies it. It returns the primary's mark, or 0 with an
// error. If rows were left out, it returns both the mark and an error that names them.
func (r *Replicator) round(ctx context.Context, since uint64) (uint64, error) {
	servers, err := r.Link()
	if err != nil {
		return 0, err
	}
	var f feed
	call := link.Call{
		Method: http.MethodGet, Path: fmt.Sprintf("%s?consistent&wait=1m&index=%d&since=%[2]d&level=%d", feedPath, since, r.Server.Level()),
		Token: cmp.Or(r.Token(), guard.AnonymousSecret), Purpose: "replication to " + r.Datacenter,
	}
	if _, err := servers.Call(ctx, call, &f); err != nil {
		if refused, ok := errors.AsType[*wire.Error](err); ok && refused.Status == http.StatusForbidden {
			return 0, fmt.Errorf("the replication slot needs a global token with acl:write (acl.tokens.replication): %w", err)
		}
		return 0, err
	}
	switch {
	case f.Datacenter != r.Primary || f.Lineage == "" || f.Mark == 0 || len(f.Parts) == 0:
		return 0, errors.New("the answer is not a copy of the primary's data")
	case f.ACLs != r.ACLs:
		return 0, fmt.Errorf("acl.enabled is %v here and %v in the primary, and must agree", r.ACLs, f.ACLs)
	}
	state := r.Server.Store().Snapshot()
	d, err := f.compare(state)
	if err == nil {
		err = sourceOf(state).accepts(f, d.loses)
	}
	if err == nil && (d.changes != nil || sourceOf(state) != source{Lineage: f.Lineage, Mark: f.Mark}) {
		err = r.store(ctx, f, d.changes, sourceOf(state).Mark)
	}
	if err != nil {
		return 0, err
	}
	if d.clashes != nil {
		return f.Mark, fmt.Errorf("all is copied but %d of the primary's rows, such as %s, whose ID or secret a local one has: delete either", len(d.clashes), d.clashes[0])
	}
	return f.Mark, nil
}

// compare returns what makes state equal to f: rows in their tables' order, and then deletions.
func (f feed) compare(state *store.Snapshot) (d difference, _ error) {
	for _, p := range f.Parts {
		t, err := tableNamed(p.Table)
		if err == nil {
			err = t.compare(state, p, &d)
		}
		if err != nil {
			return difference{}, err
		}
	}
	slices.SortStableFunc(d.changes, func(a, b change) int { return min(len(b.Row), 1) - min(len(a.Row), 1) })
	return d, nil
}

// accepts refuses a copy that would wipe out data which did not come from that primary.
func (s source) accepts(f feed, own []string) error {
	const remedy = "PUT " + feedPath + "/adopt here replaces them with the primary's"
	switch {
	case s.Adopt, s.Lineage == f.Lineage, s.Lineage == "" && own == nil:
		return nil
	case s.Lineage == "":
		return fmt.Errorf("this datacenter has rows of its own in %s, and keeps them; %s", strings.Join(own, ", "), remedy)
	}
	return fmt.Errorf("the primary has lost the data that the rows here were copied from: restore its snapshot, or %s", remedy)
}

type copying struct {
	Source  source
	Changes []change
}

var copyRows = store.NewCommand("replica.copy", func(tx *store.Tx, c copying) (struct{}, error) {
	for _, one := range c.Changes {
		t, err := tableNamed(one.Table)
		if err == nil {
			err = t.apply(tx, one)
		}
		if err != nil {
			return struct{}{}, err
		}
	}
	sources.Put(tx, &c.Source)
	return struct{}{}, nil
})

// store writes changes, in one command unless they are large. Only the last moves the mark on from earlier.
func (r *Replicator) store(ctx context.Context, f feed, changes []change, earlier uint64) error {
	for {
		n, bytes := 0, 0
		for ; n < len(changes) && bytes < maxCommandBytes; n++ {
			bytes += len(changes[n].Key) + len(changes[n].Row)
		}
		c := copying{source{Lineage: f.Lineage, Mark: earlier}, changes[:n]}
		if changes = changes[n:]; len(changes) == 0 {
			c.Source.Mark = f.Mark
		}
		if _, err := copyRows.Run(ctx, r.Server, c); err != nil || len(changes) == 0 {
			return err
		}
	}
}
