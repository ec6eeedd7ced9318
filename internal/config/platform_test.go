package config

import (
	"runtime"
	"strings"
	"testing"
)

func pretendPlatform(t *testing.T, name string) {
	system = name
	t.Cleanup(func() { system = runtime.GOOS })
}

func TestWindowsRefusesWhatItLacks(t *testing.T) {
	for key, setting := range map[string]string{
		"enable_syslog":      `enable_syslog = true`,
		"unix_sockets.mode":  `unix_sockets { mode = "0600" }`,
		"unix_sockets.user":  `unix_sockets { user = "app" }`,
		"unix_sockets.group": `unix_sockets { group = "app" }`,
	} {
		pretendPlatform(t, "darwin")
		mustLoad(t, "-dev", "-hcl", setting)
		pretendPlatform(t, "windows")
		if _, _, err := Consul.Load([]string{"-dev", "-hcl", setting}); err == nil || !strings.Contains(err.Error(), key+" is not supported") {
			t.Errorf("%s: got %v", setting, err)
		}
	}
	if _, _, err := loadNomad(t, `enable_syslog = true`, "-dev"); err == nil || !strings.Contains(err.Error(), "Windows has no syslog") {
		t.Errorf("Nomad's enable_syslog: got %v", err)
	}
}

func TestOnlyLinuxHasASchedulerClient(t *testing.T) {
	for _, name := range []string{"darwin", "windows"} {
		pretendPlatform(t, name)
		_, _, err := loadNomad(t, `client { enabled = true }`, "-dev")
		if err == nil || !strings.Contains(err.Error(), "line 1: client.enabled is not supported on "+name) {
			t.Errorf("a client on %s: got %v", name, err)
		}
		for _, program := range []Program{Muster, Nomad} {
			c, warnings, err := program.Load([]string{"-dev"})
			if err != nil {
				t.Fatal(err)
			}
			if !c.Server || c.Scheduler.Client.Enabled || len(warnings) != 1 || !strings.Contains(warnings[0].String(), "no scheduler client on "+name) {
				t.Errorf("%s -dev on %s: server %v, client %v, warnings %q", program, name, c.Server, c.Scheduler.Client.Enabled, warnings)
			}
		}
	}
}
