package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/shell"
	"muster/internal/ops/why"
)

// A taskFault is a fault with the task that has it.
type taskFault struct {
	fault
	namespace, group string
	task             *api.Task
}

// problem returns the sentence of a finding. It is the same for all allocations that fail alike.
func (f taskFault) problem() string {
	subject := fmt.Sprintf("The task %q of the group %q", f.task.Name, f.group)
	if f.event.Type != api.TaskTerminated && isWait(f.event) {
		return fmt.Sprintf("%s waits for %s.", subject, awaited[f.cause])
	}
	switch f.cause {
	case crash:
		if f.event.Signal != 0 {
			return fmt.Sprintf("%s is killed by signal %d, with exit code %d.", subject, f.event.Signal, f.event.ExitCode)
		}
		return fmt.Sprintf("%s crashes with exit code %d.", subject, f.event.ExitCode)
	case outOfMemory:
		return fmt.Sprintf("%s is OOM killed: it needs more than its %d MB of memory.", subject, f.memoryLimit())
	case exited:
		return subject + " exits with code 0, although it is meant to keep running."
	case checkRestart:
		return subject + " is restarted because a check with check_restart fails."
	case unhealthy:
		return subject + " did not become healthy in time."
	}
	return fmt.Sprintf("%s fails on %s.", subject, awaited[f.cause])
}

var awaited = map[why.Cause]string{
	image: "its image", driverSetting: "a driver setting that its node does not allow", driverFailure: "an error of its driver", artifact: "an artifact",
	volume: "a volume", network: "its network", vault: "Vault", template: "a template", secret: "a secret block", setup: "a step of its set-up",
}

func (f taskFault) memoryLimit() int {
	r := f.task.Resources
	if r.MemoryMaxMB != nil {
		return max(*r.MemoryMB, *r.MemoryMaxMB)
	}
	return *r.MemoryMB
}

var (
	missingKey      = regexp.MustCompile(`^Missing: key "([^"\\@]+)"`)
	missingVariable = regexp.MustCompile(`^Missing: nomadVar "([^"\\@]+)"`)
	// advice is the part of a refusal that says what to grant. An event has its lines joined.
	advice = regexp.MustCompile(`to allow: .*?(?:; decision: |$)`)
)

func adviceIn(message string) string {
	return strings.TrimSuffix(advice.FindString(message), "; decision: ")
}

func (f taskFault) fix() string {
	message := f.event.DisplayMessage
	if given := adviceIn(message); given != "" {
		return given
	}
	if key := missingKey.FindStringSubmatch(message); key != nil {
		return "muster kv put " + shell.Quote(key[1]) + " VALUE    # or read it with keyOrDefault"
	}
	if variable := missingVariable.FindStringSubmatch(message); variable != nil {
		return command("var put", f.namespace, variable[1]) + " KEY=VALUE"
	}
	switch {
	case f.cause == outOfMemory:
		return fmt.Sprintf("Raise memory in the task's resources block, such as to %d, or make it use less.", 2*f.memoryLimit())
	case f.cause == driverFailure && contains(message, "no executable file", "no such file", "not found"):
		return fmt.Sprintf("Correct the task's command, %.200q, or bring that file with an artifact or a volume.", fmt.Sprint(f.task.Config["command"]))
	case f.cause == image:
		return fmt.Sprintf("Correct the image %.200q, or give the task's auth block a login to its registry.", fmt.Sprint(f.task.Config["image"]))
	case f.cause == vault && strings.HasPrefix(message, "Missing"):
		return "Write that secret to Vault, or correct its path. The task then starts by itself."
	case strings.HasPrefix(message, "Missing"):
		return "Create what is missing, or correct its name in the job. The task then starts by itself."
	}
	return cmp.Or(fixes[f.cause], "Mend what the event names, and run the job again.")
}

var fixes = map[why.Cause]string{
	crash:         "Mend what makes the program fail, and run the job again.",
	exited:        `Keep the program in the foreground or, if it is meant to finish, give the job type = "batch".`,
	checkRestart:  "Mend the service or its check. If it is only slow to start, raise grace in check_restart.",
	unhealthy:     "Mend the service or its check. If it is only slow to start, raise healthy_deadline in the update block.",
	driverSetting: "Remove that setting from the task, or allow it in the client's configuration as the event says.",
	artifact:      "Correct the artifact's source, checksum or credentials, or make the source reachable from the node.",
	volume:        "Mend the volume as the event says; `muster volume status` shows who holds it.",
	network:       "Mend the node's CNI plugins or their configuration, or choose another network mode.",
	vault:         "Give the task's role in Vault a policy for that path, or make Vault reachable and unsealed, as the event says.",
	template:      "Correct the template as the event says, and run the job again.",
}
