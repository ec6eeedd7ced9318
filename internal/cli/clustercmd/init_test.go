package clustercmd

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/config"
)

const packagedFile = "../../../packaging/debian/agent.hcl"

func runInit(dir, dataDir string, args ...string) (output string, ok bool) {
	var out strings.Builder
	args = append([]string{"init", "-name", "s1", "-address", "127.0.0.2", "-dir", dir, "-data-dir", dataDir}, args...)
	code := Command.Run(args, command.Terminal{Stdout: &out, Stderr: &out})
	return out.String(), code == 0
}

func TestInitWritesASecuredServer(t *testing.T) {
	dir, dataDir := t.TempDir(), filepath.Join(t.TempDir(), `a "b" \c`, "data")
	if output, ok := runInit(dir, dataDir); !ok {
		t.Fatal(output)
	}
	c, warnings, err := config.Muster.Load([]string{"-config-dir", dir})
	if err != nil || warnings != nil || c.Notices != nil {
		t.Fatal(err, warnings, c)
	}
	at := func(addresses ...string) (all []netip.AddrPort) {
		for _, address := range addresses {
			all = append(all, netip.MustParseAddrPort(address))
		}
		return all
	}
	s := c.Scheduler
	if !slices.Equal(slices.Concat(c.HTTPAddrs, s.PlainAddrs, c.DNSAddrs), at("127.0.0.1:8500", "127.0.0.1:4646", "127.0.0.1:8600")) ||
		!slices.Equal(slices.Concat(c.HTTPSAddrs, s.HTTPAddrs), at("127.0.0.2:8501", "127.0.0.2:4646")) || !s.HTTPS {
		t.Errorf("it listens in plain text on %v and %v, and by HTTPS on %v and %v", c.HTTPAddrs, s.PlainAddrs, c.HTTPSAddrs, s.HTTPAddrs)
	}
	if c.DataDir != dataDir || c.ACL.DefaultPolicy != "deny" || c.Snapshots.Interval == 0 || s.Client.Enabled {
		t.Errorf("the settings are %+v", c)
	}
	for _, secret := range []string{filepath.Join(dir, config.AdminFile), filepath.Join(dataDir, "cluster", "identity.json")} {
		if info, err := os.Stat(secret); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", secret, info, err)
		}
	}

	dir = t.TempDir()
	if output, ok := runInit(dir, t.TempDir(), "-no-jobs"); !ok {
		t.Fatal(output)
	}
	if c, _, err := config.Muster.Load([]string{"-config-dir", dir}); err != nil || c.Scheduler != nil {
		t.Errorf("with -no-jobs: %v, %v", c, err)
	}
}

func TestInitReplacesOnlyThePackagedConfiguration(t *testing.T) {
	packaged, err := os.ReadFile(packagedFile)
	if err != nil {
		t.Fatal(err)
	}
	if !isPackagedConfig(packagedFile) {
		t.Fatalf("set packagedConfig to the SHA-256 of %s", packagedFile)
	}
	for text, replaced := range map[string]bool{string(packaged): true, string(packaged) + "log_json = true\n": false} {
		dir := t.TempDir()
		path := filepath.Join(dir, configName)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		output, ok := runInit(dir, t.TempDir())
		now, _ := os.ReadFile(path)
		if ok != replaced || (string(now) != text) != replaced {
			t.Errorf("replaced: %t, want %t\n%s", string(now) != text, replaced, output)
		}
	}
}

func TestAFailedInitPutsThePackagedConfigurationBack(t *testing.T) {
	packaged, _ := os.ReadFile(packagedFile)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, configName), packaged, 0o600); err != nil {
		t.Fatal(err)
	}
	// The keys and the configuration are written, and then admin.env cannot be.
	dataDir := filepath.Join(t.TempDir(), "data")
	run := initRun{place: &place{dir: dir, dataDir: dataDir}}
	if err := os.Mkdir(filepath.Join(dir, config.AdminFile), 0o700); err != nil {
		t.Fatal(err)
	}
	if run.writeAll(machine{}, enrol.Identity{}, nil, nil) == nil {
		t.Fatal("it succeeded")
	}
	entries, _ := os.ReadDir(dir)
	if _, err := os.Stat(dataDir); err == nil || len(entries) != 2 || !isPackagedConfig(filepath.Join(dir, configName)) {
		t.Errorf("it left %v, or a data directory", entries)
	}
}

func TestAnAddressIsChosenOnlyIfThereIsOne(t *testing.T) {
	a, b := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("192.0.2.1")
	if got, err := onlyAddress([]netip.Addr{a}); got != a || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, found := range [][]netip.Addr{nil, {a, b}} {
		if _, err := onlyAddress(found); err == nil || !strings.Contains(err.Error(), "-address") {
			t.Errorf("%v: %v", found, err)
		}
	}
}
