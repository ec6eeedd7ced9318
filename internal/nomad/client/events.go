package client

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
)

const (
	maxEvents  = 10 // that a task keeps
	maxMessage = 2 << 10
)

// These are types of task event that Nomad's client library has no constants for.
const (
	mainTasksDead  = "Main Tasks Dead"
	shuttingDown   = "Waiting for shutdown delay"
	allocUnhealthy = "Alloc Unhealthy"
	consulEvent    = "Consul"
	templateEvent  = "Template"
	cutOffEvent    = "Disconnected"
	hookFailed     = "Task hook failed"
	hookMessage    = "Task hook message"
)

// event makes a task event. details are keys and values in turn.
func event(kind, message string, details ...string) api.TaskEvent {
	e := api.TaskEvent{Type: kind, DisplayMessage: message, Details: map[string]string{}}
	for pair := range slices.Chunk(details, 2) {
		e.Details[pair[0]] = pair[1]
	}
	return e
}

// clip shortens text and makes it one line, since the CLI prints events as a table.
func clip(text string) string {
	if len(text) > maxMessage {
		text = text[:maxMessage] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "), "")
}

// rewrite applies change to each text of an event.
func rewrite(e *api.TaskEvent, change func(string) string) {
	for _, text := range []*string{
		&e.DisplayMessage, &e.DriverError, &e.DriverMessage, &e.DownloadError, &e.SetupError, &e.KillReason, &e.RestartReason, &e.TaskSignalReason,
	} {
		*text = change(*text)
	}
	e.Details = maps.Clone(e.Details) // the allocation's tasks may share it
	for key, text := range e.Details {
		if key != "fails_task" && key != "kill_timeout" {
			e.Details[key] = change(text)
		}
	}
}

// record adds an event to the task, and drops the oldest beyond maxEvents. It needs the allocation's lock.
func (t *taskRunner) record(e api.TaskEvent) {
	e.Time = time.Now().UnixNano()
	t.redact(&e) // before a secret is cut in two
	rewrite(&e, clip)
	t.Events = append(slices.Clip(t.Events[max(len(t.Events)+1-maxEvents, 0):]), &e)
	t.alloc.client.logger.Debug("task event", "alloc", t.alloc.id, "task", t.name, "type", e.Type, "message", e.DisplayMessage)
}

// emit is record for a caller that does not hold the allocation's lock.
func (t *taskRunner) emit(e api.TaskEvent) { t.alloc.update(func() { t.record(e) }) }

func setupFailure(err error) api.TaskEvent {
	e := event(api.TaskSetupFailure, err.Error(), "setup_error", err.Error())
	e.SetupError = e.DisplayMessage
	return e
}

func delayEvent(delay time.Duration) api.TaskEvent {
	return event(shuttingDown, fmt.Sprintf("Waiting for shutdown_delay of %v before killing the task.", delay))
}

func killingEvent(timeout time.Duration) api.TaskEvent {
	e := event(api.TaskKilling, fmt.Sprintf("Sent interrupt. Waiting %v before force killing", timeout), "kill_timeout", timeout.String())
	e.KillTimeout = timeout
	return e
}

// killEvent is the event of a task that is stopped because something that it needs has failed.
func killEvent(reason string) api.TaskEvent {
	e := event(api.TaskKilling, reason, "kill_reason", reason, "fails_task", "true")
	e.KillReason = e.DisplayMessage
	return e
}

func terminatedEvent(exit driver.Exit) api.TaskEvent {
	const lost = "the task ended with the node or with its supervisor"
	if exit.Lost {
		exit.Code = -1
	}
	e := event(api.TaskTerminated, fmt.Sprint("Exit Code: ", exit.Code), "exit_code", strconv.Itoa(exit.Code), "signal", strconv.Itoa(exit.Signal), "oom_killed", strconv.FormatBool(exit.OutOfMemory))
	e.ExitCode = exit.Code
	e.Signal = exit.Signal
	if exit.Signal != 0 {
		e.DisplayMessage += fmt.Sprint(", Signal: ", exit.Signal)
	}
	if exit.Lost {
		e.Message = lost
	} else if exit.OutOfMemory {
		e.Message = "OOM Killed"
	}
	if e.Message != "" {
		e.DisplayMessage = fmt.Sprintf("%s, Exit Message: %q", e.DisplayMessage, e.Message)
		e.Details["exit_message"] = e.Message
	}
	return e
}
