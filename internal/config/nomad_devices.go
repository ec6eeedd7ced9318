package config

import (
	"time"

	"muster/internal/nomad/client/device"
)

func (b *nomadBuilder) checkDevices() {
	c := &b.nomad.Client
	c.NVIDIA = b.nomad.Plugin.NVIDIA.Config
	b.require("plugin.nomad-device-nvidia.config.fingerprint_period", c.NVIDIA.FingerprintPeriod >= time.Second, "must be at least 1s")
	if err := device.Check(c.Devices); err != nil {
		b.fail(b.origin("client.enabled"), "client.device %v", err)
	}
}
