//go:build clients && linux

package e2e_test

import (
	"os"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/csiplugin/csitest"
)

func TestVolumesLoseDataOnlyOnAnOrder(t *testing.T) {
	t.Parallel()
	provider := csitest.New(t)
	a := agenttest.StartNomad(t, agenttest.NomadACL, agenttest.NomadClient)
	a.BootstrapNomad()
	t.Cleanup(func() { a.StopJobs(root) })
	client := a.Nomad(root)
	plugin, err := client.Jobs().ParseHCL(provider.PluginJob("", "-zone", "a", "-password", "hunter2"), false)
	if err != nil {
		t.Fatal(err)
	}
	change(a, "PUT", "/v1/jobs", nomad.JobRegisterRequest{Job: plugin})
	agenttest.Eventually(t, "the plugin", func() bool {
		p, _, err := client.CSIPlugins().Info(csitest.PluginID, nil)
		return err == nil && p.ControllersHealthy == 1
	})
	registeredPath := t.TempDir()
	config := strings.ReplaceAll(fixture(t, "volumes.tf"), "/srv/pages", registeredPath)
	p := newProject(t, nowhere, a.URL(), config)
	p.nomadToken = a.NomadToken("reader", `namespace "default" { policy = "read" }`)
	p.fails("plan", refused, "csi-write-volume", "'nomad.plugin:read'", "host-volume-create")
	p.nomadToken = root
	hides(t, p.must("apply"), "hunter2", "noatime")
	p.settled()
	disk, directory := p.attribute("muster_csi_volume.db", "external_id"), p.attribute("muster_dynamic_host_volume.cache", "host_path")
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	if provider.Disk(disk).Bytes != 1<<20 || !exists(directory) {
		t.Fatalf("the disk is %+v, and the directory exists: %v", provider.Disk(disk), exists(directory))
	}

	t.Log("changes in place")
	p.edit(`"1MiB"`, `"2MiB"`, `"0750"`, `"0755"`)
	says(t, p.must("apply"), "0 added, 2 changed, 0 destroyed")
	shows(a, "/v1/volume/host/"+p.attribute("muster_dynamic_host_volume.cache", "id"), `"0755"`)
	if bytes := provider.Disk(disk).Bytes; bytes != 2<<20 {
		t.Errorf("the disk has %d bytes", bytes)
	}

	t.Log("no order")
	p.fails("plan -destroy", `the volume "db" would delete its data`, `the volume "cache" would delete its data`)
	p.fails("plan -replace=muster_csi_volume.db", "would delete its data")
	heir := newProject(t, nowhere, a.URL(), p.read("main.tf"))
	p.edit(`"cache" # name`, `"other"`, "# order", "delete_on_destroy = true")
	p.fails("plan", `the volume "cache" would delete its data`)

	t.Log("import")
	heir.fails("apply -target=muster_csi_volume.db", "exists already: import it")
	cache := p.attribute("muster_dynamic_host_volume.cache", "id")
	heir.fails("import muster_dynamic_host_volume_registration.pages "+cache, "it is a muster_dynamic_host_volume")
	heir.write("import.tf", importing(map[string]string{
		"muster_csi_volume.db": "db@default", "muster_csi_volume_registration.alias": "alias", "muster_dynamic_host_volume.cache": cache,
		"muster_dynamic_host_volume_registration.pages": p.attribute("muster_dynamic_host_volume_registration.pages", "id") + "@default",
	}))
	says(t, heir.must("apply"), "4 imported, 0 added, 2 changed, 0 destroyed") // The CSI volumes' secrets are in no reply.
	heir.write("import.tf", "")
	heir.edit(`"2MiB"`, `"2048KiB"`)
	heir.settled()

	heir.must("destroy", "-target=muster_csi_volume_registration.alias", "-target=muster_dynamic_host_volume_registration.pages")
	lacks(a, "/v1/volume/csi/alias")
	if provider.Disk(disk).Bytes == 0 || !exists(registeredPath) {
		t.Fatal("destroying a registration deleted data")
	}
	heir.edit("# order", "delete_on_destroy = true")
	t.Log("a purged job is slow to let go of its volume")
	const mount = "volume \"v\" {\n type = \"host\"\n source = \"${muster_dynamic_host_volume.cache.name}\"\n }\n task \"main\" {"
	heir.write("job.tf", strings.NewReplacer(`task "main" {`, mount, "hcl2 {", "purge_on_destroy = true\n hcl2 {").
		Replace(jobConfig("app", "trap 'sleep 1; exit' INT TERM; while sleep 0.1; do :; done", "", "")))
	heir.must("apply", "-target=muster_csi_volume.db", "-target=muster_job.app")
	says(t, heir.must("destroy"), "3 destroyed")
	if provider.Disk(disk).Bytes != 0 || exists(directory) {
		t.Error("the data is still there")
	}
}
