// Package dryrun says what the restore of a snapshot would change. It is here because it reads the rows of every feature.
package dryrun

import (
	"io"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/enrol"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

// Routes returns the route at snapshot.DryRunPath. toRestore is what a restore needs, and initial is the configured initial_management.
func Routes(server *cluster.Server, toRestore acl.Need, initial acl.Secret) []route.Route {
	return []route.Route{{
		Pattern: http.MethodPut + " " + snapshot.DryRunPath, Doc: "Say what restoring a snapshot would change", Needs: []acl.Need{toRestore}, MaxBody: snapshot.MaxSize,
		Handle: func(r *route.Request) (any, error) {
			r.AllowUpload()
			token := newTokenCheck(r.State, identity.Tokens.Get(r.State, r.Caller.Accessor), time.Now())
			origin := &originCheck{current: r.State}
			work := &workCheck{current: r.State, unknownNodes: map[string]bool{}}
			counts := counter{}
			var features []store.Feature
			meta, err := snapshot.ReadWith(r.Body, func(state io.Reader) (err error) {
				features, err = r.State.Compare(state, func(p store.Pair) {
					if enrol.SurvivesRestore(r.State, p) {
						return
					}
					token.visit(p)
					origin.visit(p)
					work.visit(p)
					counts.visit(p)
				})
				return err
			})
			if err != nil {
				return nil, wire.BadRequest("The snapshot cannot be restored: %v", err)
			}
			if err := server.CheckFeatures(features); err != nil {
				return nil, err
			}
			report := snapshot.Report{Meta: meta, Origin: origin.result(meta.Index), Token: token.result(initial), Changes: counts.result()}
			work.fill(&report)
			return report, nil
		},
	}}
}

// rowsOf returns a pair's rows if they are of type R. Otherwise both are nil.
func rowsOf[R any](p store.Pair) (current, other *R) {
	current, _ = p.Current.(*R)
	other, _ = p.Other.(*R)
	return current, other
}

// sameContent reports whether two rows differ at most in the indexes at which they were written.
func sameContent[R any](a, b *R) bool {
	copies := [2]R{*a, *b}
	for i := range copies {
		if stamped, ok := any(&copies[i]).(interface{ Stamps() *store.Stamp }); ok {
			*stamped.Stamps() = store.Stamp{}
		}
	}
	return store.Equal(&copies[0], &copies[1])
}
