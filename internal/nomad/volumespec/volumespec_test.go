package volumespec

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

const sample = `# A database's volume.
type         = "host"
name         = "db[0]"
plugin_id    = "lvm"
capacity_min = "1GiB"
capacity_max = 2000000000
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
capability {
  access_mode     = "single-node-reader-only"
  attachment_mode = "block-device"
}
constraint {
  attribute = "${meta.rack}"
  regexp    = "^a"
}
parameters {
  uid  = 70
  mode = "0750"
}
`

func TestEverySpellingGivesTheSameVolume(t *testing.T) {
	want := &api.HostVolume{
		Name: "db[0]", PluginID: "lvm", RequestedCapacityMinBytes: 1 << 30, RequestedCapacityMaxBytes: 2e9, Parameters: map[string]string{"uid": "70", "mode": "0750"},
		Constraints: []*api.Constraint{api.NewConstraint("${meta.rack}", "regexp", "^a")},
		RequestedCapabilities: []*api.HostVolumeCapability{
			{AccessMode: "single-node-writer", AttachmentMode: "file-system"}, {AccessMode: "single-node-reader-only", AttachmentMode: "block-device"},
		},
	}
	asAPI, _ := json.Marshal(want)
	for name, text := range map[string]string{
		"HCL": sample, "CRLF with a byte-order mark": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"the API's JSON": `{"Type": "host",` + string(asAPI[1:]),
	} {
		if got, err := Parse(name, []byte(text)); err != nil || !reflect.DeepEqual(got.Host, want) {
			t.Errorf("%s: %+v, %v", name, got.Host, err)
		}
	}
}

func TestAMistakeHasItsLine(t *testing.T) {
	for _, c := range [][3]string{
		{`"host"`, `"nfs"`, "line 2: type must be"},
		{"db[0]", "../db", "line 3: name"},
		{`"lvm"`, `"/bin/sh"`, "line 4: plugin_id"},
		{"plugin_id ", "plugn_id ", `line 4: unknown key "plugn_id"; did you mean "plugin_id"`},
		{"1GiB", "much", "line 5: "},
		{"1GiB", "3GiB", "line 6: capacity_max"},
		{"single-node-writer", "multi-node-multi-writer", "line 7: capability"},
		{"^a", "(", "line 15: constraint"},
		{"capacity_max", "name", "line 6: "},
	} {
		if _, err := Parse("v.hcl", []byte(strings.Replace(sample, c[0], c[1], 1))); err == nil || !strings.HasPrefix(err.Error(), "v.hcl: "+c[2]) {
			t.Errorf("with %s: %v, want %s", c[1], err, c[2])
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(csiSample))
	f.Add([]byte(`{"type": "host", "capability": [null], "constraint": {"operator": "is_set"}}`))
	f.Fuzz(func(t *testing.T, source []byte) {
		spec, err := Parse("v", source)
		if err == nil && spec.CSI == nil && checkHost(spec.Host) != nil || err != nil && !strings.HasPrefix(err.Error(), "v: ") {
			t.Errorf("%+v, %v", spec, err)
		}
	})
}
