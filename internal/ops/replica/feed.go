package replica

import (
	"slices"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const feedPath = "/v1/muster/replica"

// A feed is the primary's answer to a secondary's blocking query.
type feed struct {
	Datacenter, Lineage string
	ACLs                bool
	Index               uint64 `json:"Mark"` // the primary's LastChange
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
	f := feed{Datacenter: r.Datacenter, Lineage: sourceOf(q.State).Lineage, ACLs: r.ACLs, Index: LastChange(q.State)}
	if f.Lineage == "" {
		if f.Lineage, err = setLineage.Run(q.Context(), q, uuid.NewString()); err != nil {
			return nil, err
		}
	}
	if since < q.State.Floor() || since > f.Index { // a restore has brought back older rows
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
		// Such a row is refused while an older datacenter is known, but the asking datacenter may have joined since.
		if i := slices.IndexFunc(features, func(f store.Feature) bool { return f.Level > level }); i >= 0 {
			return nil, wire.Conflict("Upgrade this datacenter's servers: they are at feature level %d, and the primary has a row of %s in which %s needs level %d",
				level, t.name, features[i].Name, features[i].Level)
		}
		f.Parts = append(f.Parts, p)
	}
	return f, nil
}
