package variable

import (
	"net/http"
	"testing"
	"time"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/server/keys"
	"muster/internal/store"
)

func TestALockRunsOutAndThenWaitsItsDelay(t *testing.T) {
	s := routetest.NewNomad(t, nil)
	ring := &keys.Ring{Server: s.Cluster}
	svc := New(ring)
	s.Serve(svc.Routes(), svc.LockLeaderTask())
	addRootKey(t, s.Cluster)
	call := func(operation, id string, status int) {
		t.Helper()
		s.Do(routetest.Root, "PUT", "/v1/var/a?lock-"+operation, `{"Lock": {"ID": "`+id+`", "TTL": "1h", "LockDelay": "3h"}}`).Want(status)
	}
	pass := func(d time.Duration) (overdue []lease) {
		svc.leases.mu.Lock()
		for l, deadline := range svc.leases.deadlines {
			svc.leases.deadlines[l] = deadline.Add(-d)
		}
		svc.leases.mu.Unlock()
		return svc.leases.overdue(s.Cluster.Store(), time.Now())
	}
	call("acquire", "first", http.StatusOK)
	pass(0)
	for range 3 {
		pass(110 * time.Minute)
		call("renew", "first", http.StatusOK)
	}
	if overdue := pass(290 * time.Minute); overdue != nil {
		t.Fatal("it is freed within its delay")
	}
	call("renew", "first", http.StatusConflict)
	call("acquire", "second", http.StatusConflict)

	snap, ref := s.State(), Ref{"default", "a"}
	first := lease{ref, Table.Get(snap, ref.key()).Lock.Index}
	for pass(20 * time.Minute); first.find(snap) != nil; snap = s.State() {
		if err := s.Cluster.Store().Wait(t.Context(), snap, Table.Topic()); err != nil {
			t.Fatal(err)
		}
	}
	call("acquire", "second", http.StatusOK)
	if _, err := expire.Run(t.Context(), s.Cluster, []lease{first}); err != nil {
		t.Fatal(err)
	}
	call("renew", "second", http.StatusOK)
}

func addRootKey(t *testing.T, log store.Log) {
	t.Helper()
	k, err := keys.Generate()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := keys.Add.Run(t.Context(), log, keys.AddRequest{Key: k}); err != nil {
		t.Fatal(err)
	}
	if _, err := keys.Promote.Run(t.Context(), log, keys.PromoteRequest{ID: k.KeyID}); err != nil {
		t.Fatal(err)
	}
}
