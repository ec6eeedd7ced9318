package jobspec

import (
	"fmt"
	"strings"
	"testing"
)

// Nomad 1.11 refuses the same ones.
func TestWhichGroupsMayHaveACSIVolume(t *testing.T) {
	for _, c := range []struct {
		count               int
		mode, more, outcome string
	}{
		{2, "single-node-writer", "", "lets one allocation have the volume"},
		{2, "single-node-writer", "read_only = true", "lets one allocation have the volume"},
		{2, "single-node-reader-only", "read_only = true", "lets one allocation have the volume"},
		{2, "multi-node-single-writer", "", "lets one allocation have the volume"},
		{2, "multi-node-single-writer", "read_only = true", "[] <nil>"},
		{2, "single-node-writer", "per_alloc = true", "[] <nil>"},
		{1, "single-node-writer", "sticky = true", "sticky is ignored: a replacement gets the same CSI volume without it] <nil>"},
	} {
		volume := fmt.Sprintf("count = %d\nvolume \"v\" {\ntype = \"csi\"\nsource = \"db\"\nattachment_mode = \"file-system\"\naccess_mode = %q\n%s\n}", c.count, c.mode, c.more)
		if got := fmt.Sprintln(parseAndPrepare(t, driverJob("exec", volume, `command = "x"`, ""))); !strings.Contains(got, c.outcome) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}
