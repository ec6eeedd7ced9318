//go:build clients && linux

package csi_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"muster/internal/nomad/csiplugin/csitest"
)

func TestMustersCommandLine(t *testing.T) {
	s := start(t, "-password", "hunter2")
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	// run checks that a command succeeds or fails as it should, and returns the first group of pattern in its output.
	run := func(succeeds bool, command, input, pattern string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "muster"), strings.Fields(command)...)
		cmd.Dir = dir
		cmd.Env = []string{"NOMAD_ADDR=" + s.server.URL()}
		cmd.Stdin = strings.NewReader(input)
		output, err := cmd.CombinedOutput()
		match := regexp.MustCompile("(?s)" + pattern + "()").FindStringSubmatch(string(output))
		if succeeds != (err == nil) || match == nil || strings.Contains(string(output), "hunter") {
			t.Fatalf("%s: %v, want %s and no secret in:\n%s", command, err, pattern, output)
		}
		return match[1]
	}
	run(true, "plugin status", "", `disks +test.muster.example +2/2 +2/2`)
	run(true, "plugin status -verbose di", "", `Nodes Healthy += 2.*CREATE_DELETE_VOLUME.*zone=a`)

	run(true, "volume init", "", "")
	run(true, "volume init -json", "", "")
	run(false, "volume create volume.json", "", "password.* is wrong")
	run(false, "volume create volume.hcl", "", "password.* is wrong")
	file := strings.Replace(volumeFile, "%d", "1", 1) + "\nsecrets { password = \"hunter2\" }\nmount_options { mount_flags = [\"pass=hunter2\"] }\n"
	disk := run(true, "volume create -", file, `Created external volume (vol-\w+) with ID db`)
	run(true, "volume status -verbose", "", `No dynamic host volumes.*db +database +default +disks +true.*`+disk+` +1.0 MiB +OK`)

	s.run(csitest.WriterJob("db", "db", single, note, "", ""))
	writer := s.trail(disk, 1)[0]
	run(true, "volume status d", "", `flags: \[REDACTED\].*Claims.*`+writer.ID[:8]+` +\w+ +[ab] +write +attached`)
	run(true, "alloc status "+writer.ID, "", `data +csi +db +false`)
	run(true, "node status "+writer.NodeID, "", `CSI Drivers += disks.*CSI Volumes.*db +database`)
	run(false, "volume deregister db", "", "in use")

	run(false, "volume snapshot list -plugin disks -secret hunter2", "", "key=value")
	snapshot := run(true, "volume snapshot create db monday", "", `(sna-\w+) +`+disk)
	run(true, "volume snapshot list -plugin di -secret password=hunter2", "", snapshot)
	run(true, "volume snapshot delete -secret password=hunter2 disks "+snapshot, "", "")
	run(true, "volume snapshot list -plugin disks -secret password=hunter2", "", "No snapshots")

	mend := s.Fail("ControllerUnpublishVolume", "rate limit")
	s.stop("db")
	s.await("/v1/volume/csi/db", "rate limit")
	run(false, "volume detach db "+writer.NodeID[:8], "", "rate limit")
	run(true, run(true, "volume status db", "", "run `(volume detach -force .*?)`"), "", "Detached")
	mend()
	s.await("/v1/volume/csi/db", `"Claims":[]`)
	run(true, "volume deregister db", "", "Successfully deregistered")

	run(true, "volume register -", file+`external_id = "`+disk+`"`, `Volume "db" registered`)
	run(true, "volume create -", strings.NewReplacer(`"db"`, `"spare"`, "database", "spare").Replace(file), "")
	run(false, "volume delete spa", "", "whole ID")
	run(false, "volume delete -namespace * spa", "", "whole ID")
	run(true, "volume delete -namespace * spare", "", "Successfully deleted")
	run(true, "volume status -type csi -t {{range.}}{{.ID}},{{end}}", "", `^db,\s*$`)
}
