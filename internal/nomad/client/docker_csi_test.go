//go:build linux && clients

package client_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/csiplugin/csitest"
)

func TestDockerRunsACSIPluginWhoseMountsReachOtherContainers(t *testing.T) {
	if agenttest.RunIsolated(t, "mount --make-rshared /") {
		return
	}
	e, provider := startEngine(t, "unchanged"), csitest.New(t)
	s := start(t, e.plugin("volumes { enabled = true }", `allow_caps = ["sys_admin", "dac_override"]`))
	defer s.server.StopJobs("")
	plugin := func(kind, block, config string) string {
		task := dockerTask("main", "exec /provider/plugin -root /provider", fmt.Sprintf("csi_plugin {\nid = %q\ntype = %q\n%s\n}", csitest.PluginID, kind, block))
		return with(task, fmt.Sprintf("volumes = [\"%s:/provider\"]\n%s", provider.Dir, config))
	}
	s.submit("controller", service, plugin("controller", `mount_dir = "/run/csi"`, ""))
	s.submit("node", `type = "system"`, plugin("node", "", `cap_add = ["sys_admin"]`))
	s.awaitEvent("controller", "main", "Plugin became healthy")
	s.awaitEvent("node", "main", "Plugin became healthy")
	var made []*api.CSIVolume
	s.eventually("a volume", func() bool {
		made, _, _ = s.nomad.CSIVolumes().Create(csitest.Volume("db", api.CSIVolumeAccessModeSingleNodeWriter), nil)
		return made != nil
	})
	const volume = "volume \"data\" {\ntype = \"csi\"\nsource = \"db\"\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}"
	for _, job := range []string{"first", "second"} {
		s.submit(job, batch, once, volume, dockerTask("main", "echo "+job+" >> /data/trail", "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}"))
		s.ends(job, "complete")
	}
	// Only the plugin's own mount spreads to the host without allow_privileged.
	s.submit("spreads", batch, once, volume, dockerTask("main", "true", "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\npropagation_mode = \"bidirectional\"\n}"))
	wantIn(t, eventLog(s.ends("spreads", "failed"), "main"), "allow_privileged")
	wantEqual(t, "the volume's lines", strings.Join(provider.Lines(made[0].ExternalID, "trail"), " "), "first second")
	s.eventually("it to be detached", func() bool { return len(provider.Disk(made[0].ExternalID).Attached) == 0 })
}
