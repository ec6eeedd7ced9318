//go:build clients && linux

package csi_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
)

func TestATaskGetsABlockDeviceAndTheNextFindsItsData(t *testing.T) {
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		t.Skip("the machine has no loop devices")
	}
	s := start(t)
	v := csitest.Volume("raw", single)
	v.RequestedCapabilities[0].AttachmentMode = api.CSIVolumeAttachmentModeBlockDevice
	disk := s.create(v)
	run := func(name, script, volume, want string) {
		s.run(strings.Replace(csitest.WriterJob(name, "raw", single, script, "", volume), "file-system", "block-device", 1))
		s.await("/v1/job/"+name+"/allocations", want)
		s.stop(name)
		s.awaitFree("raw")
	}
	run("writer", "[ -b /data ] && printf ledger | dd of=/data conv=fsync && exit 42", "", `"ExitCode":42`)
	run("reader", "[ $(head -c 6 /data) = ledger ] && exit 42", "", `"ExitCode":42`)
	run("read-only", "printf broken | dd of=/data conv=fsync", "read_only = true", "cannot be made read-only under this driver")
	stored, err := os.ReadFile(filepath.Join(s.Dir, "volumes", disk, "data/disk"))
	if must(t, err); !strings.HasPrefix(string(stored), "ledger\x00") {
		t.Errorf("the provider has %.16q", stored)
	}
}
