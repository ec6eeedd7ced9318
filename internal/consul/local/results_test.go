package local

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

func (r *Registry) status(id string) catalog.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checks[id].Result.Status
}

func TestChecksFromFilesKeepTheirResultsOverARestart(t *testing.T) {
	config := Config{Dir: t.TempDir(), Link: serverless(), Logger: hclog.NewNullLogger(), FileToken: func() acl.Secret { return "" }}
	synctest.Test(t, func(t *testing.T) {
		file := settings(t, `
			check { name = "ttl", ttl = "5s" }
			check { name = "tcp", tcp = "127.0.0.1:1", interval = "1h" }
			check { name = "alias", alias_node = "other" }`)
		r, err := Open(config, file)
		must(t, err)
		r.mu.Lock()
		r.heartbeat(r.checks["ttl"], check.Result{Status: catalog.Passing})
		r.setResult(r.checks["tcp"], check.Result{Status: catalog.Warning})
		r.setResult(r.checks["alias"], check.Result{Status: catalog.Passing})
		r.mu.Unlock()
		r.Close()

		time.Sleep(time.Minute) // in which nobody could renew the TTL
		r, err = Open(config, file)
		must(t, err)
		synctest.Wait()
		for id, want := range map[string]catalog.Status{"ttl": catalog.Passing, "tcp": catalog.Warning, "alias": catalog.Passing} {
			if got := r.status(id); got != want {
				t.Errorf("%s is %s, want %s", id, got, want)
			}
		}
		r.Close()

		time.Sleep(2 * maxAbsence)
		r, err = Open(config, file)
		must(t, err)
		defer r.Close()
		if got := r.status("ttl"); got != catalog.Critical {
			t.Errorf("after a long absence the TTL check is %s", got)
		}
	})
}
