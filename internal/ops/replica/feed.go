package replica

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const feedPath = "/v1/muster/replica"

// A source says whose shared rows these are. It is the one row of its table.
type source struct {
	// Lineage is made when a primary is first asked. It outlasts a restore, but not the loss of the data.
	Lineage string
	Mark    uint64 // in a secondary, the primary's that the copy has reached
	Adopt   bool   // the operator allows the next copy to replace whatever is here
}

var sources = store.NewTable("replica-source", func(*source) string { return "" })

func sourceOf(s *store.Snapshot) source {
	if row := sources.Get(s, ""); row != nil {
		return *row
	}
	return source{}
}

// Begun reports whether a secondary has had a whole copy.
func Begun(s *store.Snapshot) bool { return sourceOf(s).Mark != 0 }

// Lineage identifies the primary's data that the shared rows belong to. It is empty before the first copy.
func Lineage(s *store.Snapshot) string { return sourceOf(s).Lineage }

var found = store.NewCommand("replica.found", func(tx *store.Tx, lineage string) (string, error) {
	if sourceOf(tx.Snapshot).Lineage == "" {
		sources.Put(tx, &source{Lineage: lineage})
	}
	return sourceOf(tx.Snapshot).Lineage, nil
})

var adopt = store.NewCommand("replica.adopt", func(tx *store.Tx, _ struct{}) (bool, error) {
	s := sourceOf(tx.Snapshot)
	s.Adopt = true
	sources.Put(tx, &s)
	return true, nil
})

// awaitPatience is how long a write's reply waits for the copy.
const awaitPatience = 2 * time.Second

// Await returns once the copy has reached mark, or after a moment.
func Await(ctx context.Context, st *store.Store, mark uint64) {
	ctx, cancel := context.WithTimeout(ctx, awaitPatience)
	defer cancel()
	for state := st.Snapshot(); sourceOf(state).Mark < mark && st.Wait(ctx, state, sources.Topic()) == nil; {
		state = st.Snapshot()
	}
}

// A feed is the primary's answer.
type feed struct {
	Datacenter, Lineage string
	ACLs                bool
	Mark                uint64
	Parts               []part
}

// Routes returns the routes about replication.
func (r *Replicator) Routes() []route.Route {
	manage := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "GET " + feedPath, Doc: "Read what the primary datacenter shares with the others, as changed after `?since`, for one at the feature `?level`",
		Needs: manage, Watch: route.Watching(store.Exactly(topic)), Handle: r.feed,
	}, {
		Pattern: "PUT " + feedPath + "/adopt", Doc: "Let the next copy from the primary replace this datacenter's shared data, whatever it is",
		Needs: manage, Handle: func(q *route.Request) (any, error) {
			if r.Datacenter == r.Primary {
				return nil, wire.Conflict("Datacenter %q is the primary, and copies from no other", r.Datacenter)
			}
			return adopt.Run(q.Context(), q, struct{}{})
		},
	}, {
		Pattern: "GET /v1/acl/replication", Doc: "Report how the copy from the primary datacenter is going",
		Public: "monitors ask it while tokens do not work, and it names no rule", Handle: func(*route.Request) (any, error) { return r.Status(), nil },
	}}
}

func (r *Replicator) feed(q *route.Request) (any, error) {
	since, err := q.Uint("since")
	if err != nil {
		return nil, err
	} else if r.Datacenter != r.Primary {
		return nil, wire.Conflict("Datacenter %q is not a primary: its primary_datacenter is %q", r.Datacenter, r.Primary)
	}
	f := feed{Datacenter: r.Datacenter, Lineage: sourceOf(q.State).Lineage, ACLs: r.ACLs, Mark: Mark(q.State)}
	if f.Lineage == "" {
		if f.Lineage, err = found.Run(q.Context(), q, uuid.NewString()); err != nil {
			return nil, err
		}
	}
	if since < q.State.Floor() || since > f.Mark { // a restore has brought back older rows
		since = 0
	}
	level := store.ParseLevel(q.Query.Get("level"))
	for _, t := range tables {
		if t.level > level { // nothing in that datacenter reads the table yet
			continue
		}
		p, features, err := t.export(q.State, since)
		if err != nil {
			return nil, err
		}
		// Such a row is refused while an older datacenter is known, but this one may have joined since.
		if i := slices.IndexFunc(features, func(f store.Feature) bool { return f.Level > level }); i >= 0 {
			return nil, wire.Conflict("Upgrade this datacenter's servers: they are at feature level %d, and the primary has a row of %s in which %s needs level %d",
				level, t.name, features[i].Name, features[i].Level)
		}
		f.Parts = append(f.Parts, p)
	}
	return f, nil
}
