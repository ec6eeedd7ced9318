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
	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	maxCommandBytes = 4 << 20
	// A round costs the primary a list of all keys, so a busy primary is asked at most this often.
	minRound = 50 * time.Millisecond
	// After a failure the pause grows from firstRetry to longestRetry.
	firstRetry   = 100 * time.Millisecond
	longestRetry = 3 * time.Second
)

var errMissingRow = errors.New("the primary has a row that it did not send")

// A Replicator serves the shared rows in the primary datacenter, and copies them in a secondary.
type Replicator struct {
	Server              *cluster.Server
	Datacenter, Primary string
	ACLs                bool
	// Link returns the link to the primary, and Token returns the agent's replication token.
	Link   func() (*link.Link, error)
	Token  func() acl.Secret
	Logger hclog.Logger

	mu     sync.Mutex
	status Status
}

// LeaderTask keeps a secondary's copy current.
func (r *Replicator) LeaderTask() cluster.LeaderTask {
	task := cluster.LeaderTask{Name: "replicate from the primary datacenter"}
	if r.Datacenter != r.Primary {
		task.Run = r.run
	}
	return task
}

func (r *Replicator) run(ctx context.Context) error {
	defer r.recordStop()
	return link.Follow(ctx, link.Query[uint64]{
		Fetch: r.fetch,
		Failed: func(err error) error {
			r.recordFailure(err)
			return nil
		},
		Retry: wait.NewBackoff(firstRetry, longestRetry),
		Gap:   minRound,
	})
}

// fetch makes one round, and returns the index after which the next round asks for changes.
func (r *Replicator) fetch(ctx context.Context, since uint64) (uint64, error) {
	index, clashes, err := r.round(ctx, since)
	switch {
	case errors.Is(err, errMissingRow) && since > 0: // such as a token that expired here first; the next round asks for every row
		return 0, nil
	case err != nil:
		return 0, err
	case clashes != nil: // asking again would not help until something changes
		r.recordFailure(fmt.Errorf("all is copied but %d of the primary's rows, such as %s, whose ID or secret a local one has: delete either", len(clashes), clashes[0]))
	default:
		r.recordSuccess()
	}
	return index, nil
}

// round waits for a change after since, and copies it. It returns the primary's index,
// and names the rows that were left out because they clash with local rows.
func (r *Replicator) round(ctx context.Context, since uint64) (index uint64, clashes []string, _ error) {
	servers, err := r.Link()
	if err != nil {
		return 0, nil, err
	}
	var f feed
	call := link.Call{
		Method: http.MethodGet, Path: fmt.Sprintf("%s?consistent&wait=1m&index=%d&since=%[2]d&level=%d", feedPath, since, r.Server.Level()),
		Token: cmp.Or(r.Token(), guard.AnonymousSecret), Purpose: "replication to " + r.Datacenter,
	}
	if _, err := servers.Call(ctx, call, &f); err != nil {
		if refused, ok := errors.AsType[*wire.Error](err); ok && refused.Status == http.StatusForbidden {
			return 0, nil, fmt.Errorf("the replication slot needs a global token with acl:write (acl.tokens.replication): %w", err)
		}
		return 0, nil, err
	}
	switch {
	case f.Datacenter != r.Primary || f.Lineage == "" || f.Index == 0 || len(f.Parts) == 0:
		return 0, nil, errors.New("the answer is not a copy of the primary's data")
	case f.ACLs != r.ACLs:
		return 0, nil, fmt.Errorf("acl.enabled is %v here and %v in the primary, and must agree", r.ACLs, f.ACLs)
	}
	state := r.Server.Store().Snapshot()
	d, err := f.compare(state)
	if err == nil {
		err = sourceOf(state).accepts(f, d.overwritten)
	}
	if err == nil && (d.changes != nil || sourceOf(state) != source{Lineage: f.Lineage, Index: f.Index}) {
		err = r.store(ctx, f, d.changes, sourceOf(state).Index)
	}
	if err != nil {
		return 0, nil, err
	}
	return f.Index, d.clashes, nil
}

// compare returns the changes that make state equal to f: rows in their tables' order, and then deletions.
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

// store writes changes, in one command unless they are large. Only the last command advances the stored index from earlier.
func (r *Replicator) store(ctx context.Context, f feed, changes []change, earlier uint64) error {
	for {
		n, bytes := 0, 0
		for ; n < len(changes) && bytes < maxCommandBytes; n++ {
			bytes += len(changes[n].Key) + len(changes[n].Row)
		}
		c := copyRequest{source{Lineage: f.Lineage, Index: earlier}, changes[:n]}
		changes = changes[n:]
		if len(changes) == 0 {
			c.Source.Index = f.Index
		}
		if _, err := copyRows.Run(ctx, r.Server, c); err != nil || len(changes) == 0 {
			return err
		}
	}
}
