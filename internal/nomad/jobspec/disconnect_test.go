package jobspec

import (
	"strings"
	"testing"
	"time"
)

func TestTheOlderSpellingsOfDisconnect(t *testing.T) {
	for group, want := range map[string]Disconnect{
		"disconnect {}":                                                     defaultDisconnect,
		"prevent_reschedule_on_lost = false":                                defaultDisconnect,
		`stop_after_client_disconnect = "1m"`:                               {StopOnClientAfter: time.Minute, Replace: true, Reconcile: "best_score"},
		"max_client_disconnect = \"1h\"\nprevent_reschedule_on_lost = true": {LostAfter: time.Hour, Reconcile: "best_score"},
	} {
		job := parsed(t, Input{Source: jobParts{group: group}.source()})
		for range 2 {
			_, err := Prepare(job, DefaultLimits)
			g := job.TaskGroups[0]
			if got := DisconnectOf(g); err != nil || got != want || (g.Disconnect == nil) != (want == defaultDisconnect) {
				t.Errorf("%s: got %+v, %v", group, got, err)
			}
		}
	}
}

func TestBadDisconnectAndDeviceBlocks(t *testing.T) {
	device := func(name, body string) string { return "resources {\ndevice \"" + name + "\" {\n" + body + "\n}\n}" }
	for parts, want := range map[jobParts]string{
		{group: "disconnect {\nlost_after = \"1h\"\nstop_on_client_after = \"1h\"\n}"}:                   "may not both be set",
		{job: `type = "system"`, group: `stop_after_client_disconnect = "1h"`}:                           "is not for system jobs",
		{group: "disconnect {}\nmax_client_disconnect = \"1h\""}:                                         "use one form",
		{group: `disconnect { reconcile = "newest" }`}:                                                   "reconcile must be one of",
		{task: device("nvidia/", "")}:                                                                    "a device's name is",
		{task: device("gpu", "count = 0")}:                                                               `device "gpu": count must be at least 1`,
		{task: device("gpu", "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"linux\"\n}")}: "is not known of a device",
		{task: device("gpu", "constraint { distinct_hosts = true }")}:                                    "only for a job or a group",
	} {
		if _, err := parseAndPrepare(t, parts.source()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", parts, err, want)
		}
	}
}
