package local

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

func TestEntriesSurviveARestart(t *testing.T) {
	const file = `service { name = "file", token = "` + root + `", check { ttl = "1h" } }`
	config := Config{Dir: t.TempDir()}
	a := start(t, config, file+` service { name = "dropped", check { ttl = "1h" } }`)
	web := a.Token(`service "web" { policy = "write" }`)
	a.put(web, "service/register", `{"Name": "web", "Check": {"TTL": "1h"}}`).Want(200)
	a.put(web, "check/warn/service:web?note=%ff", nil).Want(200)
	a.put(root, "check/pass/service:file", nil).Want(200)
	a.registry.Close()
	names, _ := filepath.Glob(filepath.Join(config.Dir, "*"))
	for _, name := range names {
		content, _ := os.ReadFile(name)
		if info, _ := os.Stat(name); info.Mode() != 0o600 && runtime.GOOS != "windows" || strings.Contains(string(content), root) {
			t.Errorf("%s has mode %v and holds %q", name, info.Mode(), content)
		}
	}

	a = start(t, config, file)
	a.wantCatalog("file service:file=passing") // this cluster does not know web's token
	if again := a.Token(`service "web" { policy = "write" }`); again != web {
		t.Fatalf("the test needs the same secret, and got %s", again)
	}
	a.put(root, "service/maintenance/file?enable=true", nil).Want(200)
	a.registry.Close()

	a = start(t, config, file)
	a.Token(`service "web" { policy = "write" }`)
	a.resync()
	a.wantCatalog("file web _service_maintenance:file=critical service:file=passing service:web=warning")
}

func TestADamagedFileLosesNothingElse(t *testing.T) {
	for name, damage := range map[string]func(string) string{
		"empty":   func(string) string { return "" },
		"cut off": func(s string) string { return s[:len(s)/2] },
		"altered": func(s string) string { return strings.Replace(s, "victim", "victem", 1) },
	} {
		config := Config{Dir: t.TempDir()}
		a := start(t, config, "")
		a.put(root, "service/register", `{"Name": "victim"}`).Want(200)
		paths, _ := filepath.Glob(filepath.Join(config.Dir, "*"))
		a.put(root, "service/register", `{"Name": "other"}`).Want(200)
		a.registry.Close()
		content, _ := os.ReadFile(paths[0])
		must(t, os.WriteFile(paths[0], []byte(damage(string(content))), 0o600))

		a = start(t, config, "")
		a.wantCatalog("other")
		if _, err := os.Stat(paths[0] + ".damaged"); err != nil || a.log.count(filepath.Base(paths[0])) != 1 {
			t.Errorf("%s: %v; the log has %s", name, err, &a.log.text)
		}
	}
}

func TestAnUnknownFormatStopsTheAgent(t *testing.T) {
	dir := t.TempDir()
	content, _ := encoding.Marshal(envelope{diskVersion + 1, crc32.ChecksumIEEE([]byte("?")), []byte("?")})
	must(t, os.WriteFile(filepath.Join(dir, "a"+diskSuffix), content, 0o600))
	if _, err := Open(Config{Dir: dir}, Settings{}); !strings.Contains(fmt.Sprint(err), "another version") {
		t.Errorf("got %v", err)
	}
}

func TestWhatCannotBeSavedIsNotRegistered(t *testing.T) {
	config := Config{Dir: filepath.Join(t.TempDir(), "local")}
	a := start(t, config, "")
	must(t, os.Remove(config.Dir))
	a.put(root, "service/register", `{"Name": "web"}`).Want(500, "save the agent's services")
	if ids := serviceIDs(a.registry); len(ids) > 0 {
		t.Errorf("the agent has %v", ids)
	}
}

func TestSavedScriptsObeyThePolicyOfTheDay(t *testing.T) {
	const script = `{"Name": "job", "Args": ["no-such-program"], "Interval": "1s", "Status": "passing"}`
	config := Config{Dir: t.TempDir(), Scripts: ScriptPolicy{Enabled: true, Guarded: true}}
	a := start(t, config, "")
	a.put(root, "check/register", script).Want(200)
	a.registry.Close()

	config.Scripts.Guarded = false
	a = start(t, config, "")
	a.Do(root, "GET", "/v1/agent/checks", nil).Want(200, `"critical"`, "anyone who can reach")
	a.put(root, "check/register", script).Want(400, "anyone who can reach")
}

// serverless leads to no server, for tests under a fake clock.
func serverless() *link.Link {
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{Servers: func() []string { return nil }})
	return &link.Link{Upstream: upstream, DefaultToken: func() acl.Secret { return "" }}
}

func TestTimeRunsOnAcrossARestart(t *testing.T) {
	config := Config{Dir: t.TempDir(), Link: serverless(), Logger: hclog.NewNullLogger()}
	synctest.Test(t, func(t *testing.T) {
		file := settings(t, `service { name = "web", check { ttl = "10m", deregister_critical_service_after = "1h" } }`)
		r, err := Open(config, file)
		must(t, err)
		beat := func() {
			must(t, r.locked(t.Context(), func() error {
				r.heartbeat(r.checks["service:web"], check.Result{Status: catalog.Passing, Output: "ok"})
				return nil
			}))
		}
		after := func(pause time.Duration, want string) {
			t.Helper()
			time.Sleep(pause)
			r.mu.Lock()
			defer r.mu.Unlock()
			got := "gone"
			if chk := r.checks["service:web"]; chk != nil && r.services["web"] != nil {
				got = string(chk.Result.Status) + " " + chk.Result.Output
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		const expired = "critical TTL expired (last output before timeout follows): ok"
		beat()
		after(9*time.Minute, "passing ok")
		beat()
		r.Close()
		time.Sleep(5 * time.Minute)
		r, err = Open(config, file)
		must(t, err)
		defer r.Close()
		after(4*time.Minute, "passing ok")
		after(2*time.Minute, expired)
		after(50*time.Minute, expired)
		beat()
		after(69*time.Minute, expired)
		after(2*time.Minute, "gone")
	})
}
