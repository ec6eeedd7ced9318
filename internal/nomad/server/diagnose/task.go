package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/ops/why"
)

// The causes in a task.
const (
	crash         why.Cause = "crash"
	outOfMemory   why.Cause = "out-of-memory"
	exited        why.Cause = "exited"
	checkRestart  why.Cause = "check-restart"
	image         why.Cause = "image"
	driverSetting why.Cause = "driver-setting"
	driverFailure why.Cause = "driver-failure"
	artifact      why.Cause = "artifact"
	volume        why.Cause = "volume"
	network       why.Cause = "network"
	vault         why.Cause = "vault"
	template      why.Cause = "template"
	secret        why.Cause = "secret"
	setup         why.Cause = "setup"
	unhealthy     why.Cause = "unhealthy"
)

// These types of event are the client's own.
const (
	templateEvent  = "Template"
	vaultEvent     = "Vault"
	consulEvent    = "Consul"
	unhealthyEvent = "Alloc Unhealthy"
	pluginEvent    = "Plugin became unhealthy"
)

const (
	// settleTime is how long a task must have run before its last failure is no longer held against it.
	settleTime = 30 * time.Second
	// A task that has failed twice within loopWindow is in a crash loop, however long this run has lasted.
	loopWindow = 10 * time.Minute
)

// A fault is a cause, with the event that shows it.
type fault struct {
	cause why.Cause
	event *api.TaskEvent
}

// faultsOf returns what keeps a task from running. finishes says that it is meant to end.
func faultsOf(t *api.TaskState, finishes bool, now time.Time) []fault {
	switch {
	case t.State == "running" && t.Restarts == 0, t.State == "dead" && !t.Failed:
		return nil
	case t.State == "running":
		exits := failedExits(t.Events, finishes)
		recent := slices.DeleteFunc(slices.Clone(exits), func(f fault) bool { return now.Sub(time.Unix(0, f.event.Time)) > loopWindow })
		if len(recent) >= 2 || len(recent) == 1 && now.Sub(t.StartedAt) < settleTime {
			return recent[len(recent)-1:]
		}
		return nil
	}
	if waits := waitsOf(t.Events); waits != nil && t.State == "pending" {
		return waits
	}
	for i, e := range slices.Backward(t.Events) {
		if cause := failureIn(t.Events[:i+1], finishes); cause != "" {
			return []fault{{cause, e}}
		}
		if e.Type == api.TaskStarted || e.Type == api.TaskTerminated {
			break
		}
	}
	return nil
}

func failedExits(events []*api.TaskEvent, finishes bool) (exits []fault) {
	for i, e := range events {
		if e.Type != api.TaskTerminated {
			continue
		}
		if cause := failureIn(events[:i+1], finishes); cause != "" {
			exits = append(exits, fault{cause, e})
		}
	}
	return exits
}

// failureIn returns the cause that the last of events shows, or "".
func failureIn(events []*api.TaskEvent, finishes bool) why.Cause {
	e := events[len(events)-1]
	switch e.Type {
	case api.TaskDriverFailure:
		return driverCause(e.DisplayMessage)
	case api.TaskArtifactDownloadFailed:
		return artifact
	case api.TaskSetupFailure:
		return setupCause(e.DisplayMessage)
	case api.TaskKilling:
		if e.KillReason != "" {
			return setupCause(e.KillReason)
		}
	case pluginEvent:
		return volume
	case api.TaskTerminated:
		return exitCause(events, finishes)
	}
	return ""
}

// exitCause judges the exit that is the last of events. One that was asked for is no fault, but its reason may be.
func exitCause(events []*api.TaskEvent, finishes bool) why.Cause {
	exit := events[len(events)-1]
	for _, e := range slices.Backward(events[:len(events)-1]) {
		switch {
		case e.Type == api.TaskRestartSignal && strings.HasPrefix(e.RestartReason, "healthcheck"):
			return checkRestart
		case e.Type == api.TaskKilling && e.KillReason != "":
			return setupCause(e.KillReason)
		case e.Type == api.TaskRestartSignal, e.Type == api.TaskKilling:
			return ""
		}
		if e.Type == api.TaskStarted {
			break
		}
	}
	switch {
	case exit.Details["oom_killed"] == "true":
		return outOfMemory
	case exit.ExitCode != 0 || exit.Signal != 0:
		return crash
	case !finishes:
		return exited
	}
	return ""
}

// waitsOf returns what a pending task waits for. Its hooks run in order, so only those of the latest event's type still wait.
func waitsOf(events []*api.TaskEvent) (waits []fault) {
	for _, e := range slices.Backward(events) {
		switch {
		case e.Type == consulEvent || e.Type == unhealthyEvent: // these come from the allocation, at any time
			continue
		case !isWait(e), waits != nil && (e.Type != templateEvent || waits[0].event.Type != templateEvent):
			return waits
		case e.Type == templateEvent && vaultCall.MatchString(e.DisplayMessage):
			waits = append(waits, fault{vault, e})
		case e.Type == templateEvent:
			waits = append(waits, fault{template, e})
		default:
			waits = append(waits, fault{setupCause(e.DisplayMessage), e})
		}
	}
	return waits
}

func isWait(e *api.TaskEvent) bool {
	return (e.Type == api.TaskSetup || e.Type == templateEvent || e.Type == vaultEvent) && hasPrefix(e.DisplayMessage, "Waiting", "Missing:", "Refused:", "Failed:")
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func contains(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// vaultCall matches a template's event about one of the functions that read Vault.
var vaultCall = regexp.MustCompile(`^\w+: (secret|secrets|pkiCert) "`)

func setupCause(message string) why.Cause {
	switch {
	case hasPrefix(message, "set up the network", "write the network"):
		return network
	case hasPrefix(message, "Template failed"):
		return template
	case contains(message, "Vault"):
		return vault
	case contains(message, `: secret "`):
		return secret
	case contains(message, "volume"):
		return volume
	}
	return setup
}

func driverCause(message string) why.Cause {
	switch {
	case contains(message, "is not allowed on this node"):
		return driverSetting
	case contains(message, ": pull ", "no such image", "has no image", "look for the image", `load "`, `the archive "`):
		return image
	}
	return driverFailure
}
