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
	// The server's clock is real, so time passes here by moving the lock's deadline.
	ref := Ref{"default", "a"}
	sinceRenewal := func(d time.Duration) (overdue []lease) {
		svc.leases.Set(lease{ref, Table.Get(s.State(), ref.key()).Lock.Index}, time.Now().Add(2*time.Hour-d))
		return svc.leases.overdue(s.Cluster.Store(), time.Now())
	}
	call("acquire", "first", http.StatusOK)
	wantTwiceTheTTL := func() {
		t.Helper()
		l := lease{ref, Table.Get(s.State(), ref.key()).Lock.Index}
		if svc.leases.Overdue(l, time.Now().Add(110*time.Minute)) || !svc.leases.Overdue(l, time.Now().Add(130*time.Minute)) {
			t.Fatal("the lock does not last for twice its TTL")
		}
	}
	svc.leases.overdue(s.Cluster.Store(), time.Now())
	wantTwiceTheTTL()
	for range 3 {
		sinceRenewal(110 * time.Minute)
		call("renew", "first", http.StatusOK)
		wantTwiceTheTTL()
	}
	if overdue := sinceRenewal(290 * time.Minute); overdue != nil {
		t.Fatal("it is freed within its delay")
	}
	call("renew", "first", http.StatusConflict)
	call("acquire", "second", http.StatusConflict)

	snapshot := s.State()
	first := lease{ref, Table.Get(snapshot, ref.key()).Lock.Index}
	for sinceRenewal(310 * time.Minute); first.find(snapshot) != nil; snapshot = s.State() {
		if err := s.Cluster.Store().Wait(t.Context(), snapshot, Table.Topic()); err != nil {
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
