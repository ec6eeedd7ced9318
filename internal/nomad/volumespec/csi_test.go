package volumespec

import (
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

const csiCapability = `capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
`

const csiSample = `type         = "csi"
id           = "db[0]"
plugin_id    = "disks"
capacity_min = "1GiB"
` + csiCapability + `mount_options {
  fs_type     = "xfs"
  mount_flags = ["noatime"]
}
topology_request {
  required {
    topology { segments { zone = "a" } }
    topology { segments { zone = "b" } }
  }
  preferred {
    topology { segments = { zone = "b" } }
  }
}
secrets { password = "hunter2" }
parameters {
  "csi.storage.k8s.io/fstype" = "xfs"
  iops                        = 3000
}
`

const csiSampleJSON = `{
  "Type": "CSI", "id": "db[0]", "plugin_id": "disks", "capacity_min": "1GiB",
  "capability": [{"access_mode": "single-node-writer", "attachment_mode": "file-system"}],
  "mount_options": [{"fs_type": "xfs", "mount_flags": ["noatime"]}],
  "topology_request": {
    "required": [{"topology": {"segments": {"zone": "a"}}}, {"topology": {"segments": {"zone": "b"}}}],
    "preferred": {"topology": [{"segments": {"zone": "b"}}]}
  },
  "secrets": [{"password": "hunter2"}],
  "parameters": {"csi.storage.k8s.io/fstype": "xfs", "iops": 3000}
}`

func TestEverySpellingGivesTheSameCSIVolume(t *testing.T) {
	zone := func(name string) *api.CSITopology { return &api.CSITopology{Segments: map[string]string{"zone": name}} }
	want := Spec{CSI: &api.CSIVolume{
		ID: "db[0]", PluginID: "disks", RequestedCapacityMin: 1 << 30, Secrets: api.CSISecrets{"password": "hunter2"},
		Parameters:            map[string]string{"csi.storage.k8s.io/fstype": "xfs", "iops": "3000"},
		MountOptions:          &api.CSIMountOptions{FSType: "xfs", MountFlags: []string{"noatime"}},
		RequestedCapabilities: []*api.CSIVolumeCapability{{AccessMode: "single-node-writer", AttachmentMode: "file-system"}},
		RequestedTopologies:   &api.CSITopologyRequest{Required: []*api.CSITopology{zone("a"), zone("b")}, Preferred: []*api.CSITopology{zone("b")}},
	}}
	for name, text := range map[string]string{
		"HCL": csiSample, "JSON": csiSampleJSON, "CRLF with a byte-order mark": "\ufeff" + strings.ReplaceAll(csiSample, "\n", "\r\n"),
		"the older form of a capability": strings.Replace(csiSample, csiCapability, "access_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n", 1),
	} {
		if got, err := Parse(name, []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got.CSI, err)
		}
	}
	both, err := Parse("both", []byte(csiSample+`access_mode = "multi-node-multi-writer"`))
	if err != nil || len(both.Warnings) != 1 || !reflect.DeepEqual(both.CSI, want.CSI) {
		t.Errorf("with both forms of a capability: %+v, %v", both, err)
	}
}

func TestAMistakeInACSIVolumeHasItsLineAndNoSecret(t *testing.T) {
	for _, c := range [][3]string{
		{`"db[0]"`, `""`, "line 2: id is missing"},
		{csiCapability, "", "line 1: capability is missing"},
		{"file-system", "filesystem", "line 5: capability needs an attachment_mode"},
		{"fs_type ", "fs_typ ", `line 10: unknown key "fs_typ"; did you mean "fs_type"`},
		{`"hunter2"`, `["hunter2"]`, "line 22: "},
		{`"hunter2"`, `hunter2`, "line 22"},
		{"plugin_id ", "host_path ", `line 3: unknown key "host_path"`},
	} {
		_, err := Parse("v.hcl", []byte(strings.Replace(csiSample, c[0], c[1], 1)))
		if err == nil || !strings.HasPrefix(err.Error(), "v.hcl: "+c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("with %s: %v, want %s", c[1], err, c[2])
		}
	}
}
