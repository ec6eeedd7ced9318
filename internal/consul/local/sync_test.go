package local

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/lib/leaktest"
)

func TestMain(chk *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	leaktest.Main(chk)
}

func TestARefusedEntryIsExplainedOnceAndHoldsUpNoOther(t *testing.T) {
	a := start(t, Config{}, "")
	a.slot.Store(acl.Secret(a.Token(`service "web" { policy = "write" } service "db" { policy = "read" }`)))
	must(t, a.registry.Reload(settings(t, `service { name = "db", check { ttl = "1h" } } service { name = "web" }
		service { name = "own", token = "`+root+`" } service { name = "typo", token = "s3cret" }`)))
	a.resync()
	a.wantCatalog("own web")

	var states []SyncStatus
	a.Do(root, "GET", "/v1/muster/agent/sync?filter=State+!%3D+synced", nil).Into(&states)
	if len(states) != 3 || states[0].ID != "db" || states[0].State != "refused" || states[0].Reason != "its token lacks permission 'service:write'" ||
		states[1].Reason != "its token does not work" || states[2].ID != "service:db" {
		t.Fatalf("got %+v", states)
	}
	if record := a.Decisions.Get(states[0].Decision); record == nil || record.Request != "SYNC service db" || record.Checks[0].Policy != "test" {
		t.Errorf("the decision log has %+v", record)
	}
	if a.log.count(`to allow: service "db"`) != 1 || a.log.count("s3cret") != 0 {
		t.Errorf("the log has:\n%s", &a.log.text)
	}

	a.slot.Store(acl.Secret(root))
	a.resync()
	a.wantCatalog("db own web service:db=critical")
}

func TestCleaningUpNeedsNoToken(t *testing.T) {
	a := start(t, Config{}, "")
	web := a.Token(`service "web" { policy = "write" }`)
	a.put(web, "service/register", `{"Name": "web", "Check": {"TTL": "1h"}}`).Want(200)
	a.Revoke(web)
	a.put(root, "service/deregister/web", nil).Want(200)
	a.wantCatalog("")

	// Nor does an ID that passes to a service whose token cannot touch the old one.
	must(t, a.registry.Reload(settings(t, `service { id = "x", name = "old" }`)))
	a.settle()
	a.slot.Store(acl.Secret(a.Token(`service "new" { policy = "write" }`)))
	must(t, a.registry.Reload(settings(t, `service { id = "x", name = "new" }`)))
	a.settle()
	a.Do(root, "GET", "/v1/catalog/service/new", nil).Want(200, `"ServiceID":"x"`)
}

func TestOnlyAFullPassRemovesStrangers(t *testing.T) {
	a := start(t, Config{}, "")
	for _, part := range []string{
		`"Service": {"Service": "consul"}, "Check": {"Name": "serfHealth"}`, `"Service": {"Service": "stranger"}, "Check": {"Name": "odd"}`,
	} {
		a.Do(root, "PUT", "/v1/catalog/register", `{"Node": "alpha", "SkipNodeUpdate": true, `+part+`}`).Want(200)
	}
	a.put(root, "service/register", `{"Name": "web"}`).Want(200)
	a.wantCatalog("consul stranger web odd=critical serfHealth=critical")
	a.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "alpha", "ServiceID": "web"}`).Want(200)
	a.resync()
	a.wantCatalog("consul web serfHealth=critical")
}

func TestTagOverride(t *testing.T) {
	a := start(t, Config{}, `service { name = "free", tags = ["a"], port = 1, enable_tag_override = true } service { name = "fixed", tags = ["a"], port = 1 }`)
	for _, name := range []string{"free", "fixed"} {
		a.Do(root, "PUT", "/v1/catalog/register", `{"Node": "alpha", "SkipNodeUpdate": true, "Service": {"Service": "`+name+`", "Tags": ["b"], "Port": 2}}`).Want(200)
	}
	a.resync()
	a.Do(root, "GET", "/v1/catalog/service/free", nil).Want(200, `"ServiceTags":["b"]`, `"ServicePort":1`)
	a.Do(root, "GET", "/v1/agent/service/free", nil).Want(200, `"Tags":["b"]`)
	a.Do(root, "GET", "/v1/catalog/service/fixed", nil).Want(200, `"ServiceTags":["a"]`, `"ServicePort":1`)
	a.put(root, "service/register", `{"Name": "free", "Tags": ["c"], "EnableTagOverride": true}`).Want(200)
	a.Do(root, "GET", "/v1/catalog/service/free", nil).Want(200, `"ServiceTags":["c"]`)
}

func TestOutputAloneWaits(t *testing.T) {
	a := start(t, Config{}, `check { name = "job", ttl = "1h" }`)
	for _, step := range [][2]string{{"pass/job?note=1", "1"}, {"pass/job?note=2", "1"}, {"warn/job?note=3", "3"}} {
		a.put(root, "check/"+step[0], nil).Want(200)
		a.resync()
		if got := catalog.GetCheck(a.State(), node, "job").Output; got != step[1] {
			t.Errorf("after %s the catalog has %q, want %q", step[0], got, step[1])
		}
	}
}

// Whatever is done through the API, the catalog follows without a full pass,
// and a restart brings back the same entries.
func TestCatalogAndDiskFollowAnyHistory(t *testing.T) {
	dir := t.TempDir()
	a := start(t, Config{Dir: dir}, "")
	describe := func(e *entries) string {
		var words []string
		for _, id := range []string{"a", "b"} {
			if e.services[id] != nil {
				words = append(words, id)
			}
		}
		for _, id := range []string{"x", "y"} {
			if chk := e.checks[id]; chk != nil {
				words = append(words, id+"="+string(chk.Result.Status))
			}
		}
		return strings.Join(words, " ")
	}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		for range 3 {
			id, checkID := pick("a", "b"), pick("x", "y")
			path := pick("service/register", "service/register?replace-existing-checks", "service/deregister/"+id,
				"check/register", "check/deregister/"+checkID, "check/pass/"+checkID)
			body := fmt.Sprintf(`{"ID": %q, "Name": %q, "Check": {"CheckID": %q, "TTL": "1h"}}`, id, pick("web", "db"), checkID)
			if path == "check/register" {
				body = fmt.Sprintf(`{"Name": %q, "ServiceID": %q, "TTL": "1h"}`, checkID, pick(id, ""))
			}
			status := a.put(root, path, body).Status
			saved, err := disk{dir}.load(a.Logger)
			a.registry.mu.Lock()
			want := describe(a.registry.entries)
			a.registry.mu.Unlock()
			if status >= 500 || err != nil || a.inCatalog() != want || describe(saved) != want {
				t.Fatalf("%s %s gave %d, %v: agent %q, catalog %q, disk %q", path, body, status, err, want, a.inCatalog(), describe(saved))
			}
		}
	})
}
