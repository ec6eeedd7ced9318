// Package csitest gives tests a storage provider: the program testplugin, with a directory for its volumes.
package csitest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// PluginID is the ID under which PluginJob runs the plugin.
const PluginID = "disks"

// A Provider is a directory that holds the plugin's program and its volumes.
type Provider struct {
	t   testing.TB
	Dir string
}

// New builds the plugin.
func New(t testing.TB) Provider {
	t.Helper()
	p := Provider{t, t.TempDir()}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", p.Program(), "muster/internal/nomad/csiplugin/testplugin")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the plugin: %v\n%s", err, output)
	}
	return p
}

// Program is the path of the plugin's program.
func (p Provider) Program() string { return filepath.Join(p.Dir, "plugin") }

// PluginJob returns a system job that runs the plugin as a monolith, under raw_exec. block is added to its csi_plugin block.
func (p Provider) PluginJob(block string, flags ...string) string {
	args, _ := json.Marshal(append([]string{"-endpoint", "${CSI_ENDPOINT}", "-root", p.Dir, "-node", "${node.unique.name}"}, flags...))
	return fmt.Sprintf(`job "plugin" {
  type = "system"
  group "plugin" {
    restart {
      attempts = 100
      delay    = "100ms"
    }
    task "plugin" {
      driver = "raw_exec"
      config {
        command = %q
        args    = %s
      }
      csi_plugin {
        id   = %q
        type = "monolith"
        %s
      }
    }
  }
}`, p.Program(), args, PluginID, block)
}

// WriterJob returns a job whose exec task runs a script with a volume at /data. group and volume are added to those blocks.
func WriterJob(name, source string, mode api.CSIVolumeAccessMode, script, group, volume string) string {
	return fmt.Sprintf(`job %q {
  update { max_parallel = 0 }
  group "g" {
    %s
    volume "data" {
      type            = "csi"
      source          = %q
      access_mode     = %q
      attachment_mode = "file-system"
      %s
    }
    task "main" {
      driver = "exec"
      config {
        command = "/bin/sh"
        args    = ["-c", %q]
      }
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}`, name, group, source, mode, volume, script)
}

// Volume returns a volume to create or register.
func Volume(id string, mode api.CSIVolumeAccessMode) *api.CSIVolume {
	capability := &api.CSIVolumeCapability{AccessMode: mode, AttachmentMode: api.CSIVolumeAttachmentModeFilesystem}
	return &api.CSIVolume{ID: id, Name: id, PluginID: PluginID, RequestedCapabilities: []*api.CSIVolumeCapability{capability}}
}

// Fail has one of the plugin's methods fail with a message, until mend is called.
func (p Provider) Fail(method, message string) (mend func()) {
	name := filepath.Join(p.Dir, "fail-"+method)
	if err := os.WriteFile(name, []byte(message), 0o644); err != nil {
		p.t.Fatal(err)
	}
	return func() { _ = os.Remove(name) }
}

// Lines returns the lines of a file in a volume.
func (p Provider) Lines(externalID, name string) []string {
	text, _ := os.ReadFile(filepath.Join(p.Dir, "volumes", externalID, "data", name))
	return strings.Fields(string(text))
}

// A Disk is what the provider knows of a volume.
type Disk struct {
	Bytes, NodeBytes int64
	Attached         map[string]bool // by node name
}

// Disk returns the zero Disk for a volume that the provider lacks.
func (p Provider) Disk(externalID string) (d Disk) {
	text, _ := os.ReadFile(filepath.Join(p.Dir, "volumes", externalID, "item.json"))
	_ = json.Unmarshal(text, &d)
	return d
}
