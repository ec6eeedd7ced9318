package config

import (
	"strings"
	"testing"
)

func TestDeviceSettings(t *testing.T) {
	for _, name := range []string{"nomad-device-nvidia", "nvidia-gpu", "nvidia"} {
		c, warnings := mustLoadNomad(t, `plugin "`+name+`" { config { enabled = false } }`, "-dev")
		if c.Scheduler.Client.NVIDIA.Enabled || strings.Contains(warnings, "plugin") {
			t.Errorf("%s: got %+v, %s", name, c.Scheduler.Client.NVIDIA, warnings)
		}
	}
	for text, want := range map[string]string{
		`client { device "fpga" { instance "a" {} } }`:                                      "vendor/type/model",
		`client { device "a/b/c" { paths = ["/dev/x"] } }`:                                  "needs an instance",
		`client { device "a/b/c" { instance "a" { paths = ["/dev/../etc/passwd"] } } }`:     "under /dev",
		`client { device "a/b/c" { instance "a" {} }, device "a/b/d" { instance "a" {} } }`: "another model",
		`client { device "a/b/c" { instance "a" { path = "/dev/x" } } }`:                    "path",
		`plugin "nvidia" { config { fingerprint_period = "1ms" } }`:                         "at least 1s",
	} {
		if _, _, err := loadNomad(t, text, "-dev"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
