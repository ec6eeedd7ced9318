package diagnose

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/ops/why"
)

func TestATasksEventsGiveItsCause(t *testing.T) {
	now := time.Now()
	event := func(kind, message string) *api.TaskEvent {
		return &api.TaskEvent{Type: kind, DisplayMessage: message, Time: now.UnixNano()}
	}
	started := event(api.TaskStarted, "")
	restarting := event(api.TaskRestarting, "")
	exit := func(code int, ago time.Duration) *api.TaskEvent {
		return &api.TaskEvent{Type: api.TaskTerminated, ExitCode: code, Time: now.Add(-ago).UnixNano()}
	}
	oom := &api.TaskEvent{Type: api.TaskTerminated, ExitCode: 137, Details: map[string]string{"oom_killed": "true"}}
	asked := &api.TaskEvent{Type: api.TaskRestartSignal, RestartReason: "User requested task to restart"}
	type events = []*api.TaskEvent
	for name, c := range map[string]struct {
		state  string
		events events
		want   why.Cause
	}{
		"out of memory":        {"pending", events{started, oom, restarting}, outOfMemory},
		"an archive":           {"pending", events{event(api.TaskDriverFailure, `the archive "shop.tar" does not hold the image shop:2`), restarting}, image},
		"a pull":               {"pending", events{event(api.TaskDriverFailure, "temporary failure: pull shop:2: not found"), restarting}, image},
		"a setting":            {"dead", events{event(api.TaskDriverFailure, "privileged is not allowed on this node: it needs allow_privileged")}, driverSetting},
		"a network":            {"dead", events{event(api.TaskSetupFailure, `set up the network "bridge": no plugin`)}, network},
		"a volume":             {"pending", events{event(api.TaskSetup, `Waiting for volume "data": it is claimed`)}, volume},
		"a secret in Vault":    {"pending", events{event(templateEvent, `Refused: secret "kv/db": 403`)}, vault},
		"a wait that is over":  {"pending", events{event(api.TaskSetup, "Waiting: log in to Vault"), event(api.TaskDownloadingArtifacts, "")}, ""},
		"an operator's order":  {"pending", events{started, asked, exit(130, 0), restarting}, ""},
		"one crash, long ago":  {"running", events{started, exit(1, time.Minute), restarting, started}, ""},
		"two crashes":          {"running", events{started, exit(1, 5*time.Minute), restarting, started, exit(1, time.Minute), restarting, started}, crash},
		"two crashes, no more": {"running", events{started, exit(1, 2*time.Hour), restarting, started, exit(1, time.Hour), restarting, started}, ""},
	} {
		task := &api.TaskState{State: c.state, Failed: c.state == "dead", Restarts: 1, StartedAt: now.Add(-time.Minute), Events: c.events}
		var got why.Cause
		for _, f := range faultsOf(task, false, now) {
			got += f.cause
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
