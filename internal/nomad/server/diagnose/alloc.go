package diagnose

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/shell"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// The causes that concern a whole allocation.
const (
	nodeLost       why.Cause = "node-lost"
	notStarted     why.Cause = "not-started"
	allocFailed    why.Cause = "alloc-failed"
	allocStopped   why.Cause = "alloc-stopped"
	notRescheduled why.Cause = "not-rescheduled"
)

const (
	// A report quotes the logs of maxLogs tasks: the last logLines lines within logBytes.
	maxLogs  = 5
	logLines = 10
	logBytes = 4096
	// maxExamples is how many allocations a finding names.
	maxExamples = 3
)

func explainAlloc(agent *why.Agent, r *route.Request) (*why.Report, error) {
	if err := r.Require(acl.ReadJob.Anywhere()); err != nil {
		return nil, err
	}
	prefix := strings.ToLower(r.PathValue("id"))
	q := jobInquiry{Inquiry: agent.Begin(r, "alloc", prefix), state: r.State, now: time.Now()}
	var found []*state.Alloc
	for a := range state.Allocs.Scan(q.state, prefix) {
		if r.Allows(acl.ReadJob.OnStored(a.Job.Namespace)) {
			found = append(found, a)
		}
		if len(found) > 1 {
			return nil, wire.BadRequest("Several allocations start with %q, such as %s and %s", prefix, found[0].ID, found[1].ID)
		}
	}
	if found == nil {
		q.Find(why.Finding{
			Cause: why.Unknown, Problem: fmt.Sprintf("No allocation that this token may read has an ID that starts with %.64q.", prefix),
			Fix: "One that has ended is garbage collected in time. Ask about its job: muster why job NAME",
		})
		return q.Report, nil
	}
	a := found[0]
	q.ref = a.Job
	q.explainAllocs(found)
	if a.Active() {
		q.explainServices(found)
	}
	q.explainEnd(a)
	return q.Report, nil
}

func (q jobInquiry) explainEnd(a *state.Alloc) {
	if a.Next != "" {
		q.Note("It was replaced by %.8s.", a.Next)
	}
	if !isWanted(q.state, a) {
		q.Note("Its job has been stopped or purged since.")
	}
	switch {
	case a.Stopped && len(q.Findings) == 0:
		q.Find(why.Finding{
			Cause: allocStopped, Problem: "The servers have stopped it.", Evidence: []string{cmp.Or(a.StopReason, "no reason is on record")},
			Fix: "Look at what runs in its place: " + q.command("why job"),
		})
	case a.Status == api.AllocClientStatusComplete && !a.Stopped:
		q.Note("It has finished.")
	}
}

// isWanted reports whether the job that made an allocation is still meant to run.
func isWanted(s *store.Snapshot, a *state.Alloc) bool {
	j := state.GetJob(s, a.Job)
	return j != nil && !j.Stopped && j.CreateIndex == a.JobCreateIndex
}

// An occurrence is one finding, with the allocations that have it.
type occurrence struct {
	finding  why.Finding
	examples []*state.Alloc
	count    int
	task     string // whose log shows more, or ""
}

// occurrences keeps the findings in the order in which they were met. It words each only once, since a job may have very many allocations.
type occurrences struct {
	byKey map[occurrenceKey]*occurrence
	all   []*occurrence
}

type occurrenceKey struct {
	cause              why.Cause
	group, task, about string
	code               int
}

// maxOccurrences is above what a report can hold.
const maxOccurrences = 200

func (o *occurrences) add(a *state.Alloc, key occurrenceKey, word func() why.Finding) {
	known := o.byKey[key]
	if known == nil && len(o.all) == maxOccurrences {
		return
	}
	if known == nil {
		known = &occurrence{finding: word()}
		known.finding.Cause = key.cause
		if slices.Contains([]why.Cause{crash, outOfMemory, exited, checkRestart, unhealthy}, key.cause) {
			known.task = key.task
		}
		o.byKey[key] = known
		o.all = append(o.all, known)
	}
	known.count++
	if len(known.examples) < maxExamples {
		known.examples = append(known.examples, a)
	}
}

func (q jobInquiry) explainAllocs(allocs []*state.Alloc) {
	q.Saw(partTasks)
	found := occurrences{byKey: map[occurrenceKey]*occurrence{}}
	for _, a := range allocs {
		if !a.Calm() {
			q.addFaults(&found, a)
		}
	}
	q.noteTemplates(allocs)
	logs := 0
	for _, o := range found.all {
		var names []string
		for _, a := range o.examples {
			names = append(names, fmt.Sprintf("%.8s on %s", a.ID, a.NodeName))
		}
		if o.count > len(names) {
			names = append(names, fmt.Sprintf("%d more", o.count-len(names)))
		}
		o.finding.Evidence = append(o.finding.Evidence, why.Count(o.count, "allocation")+": "+strings.Join(names, ", "))
		if o.task != "" && logs < maxLogs {
			logs++
			o.finding.Evidence = append(o.finding.Evidence, q.endOfLog(o.examples[0], o.task)...)
		}
		q.Find(o.finding)
	}
}

// noteTemplates names one running task whose template has had trouble.
func (q jobInquiry) noteTemplates(allocs []*state.Alloc) {
	for _, a := range allocs {
		for name, t := range a.Tasks.Unpack() {
			if e := templateDoubt(t); e != nil {
				at := time.Unix(0, e.Time).UTC().Format(time.RFC3339)
				q.Note("The task %q of %.8s runs, but a file of its templates may be incomplete or out of date, unless this has been mended: %s %s", name, a.ID, at, e.DisplayMessage)
				return
			}
		}
	}
}

// taskFaults returns the faults of an allocation's tasks.
func taskFaults(s *store.Snapshot, a *state.Alloc, now time.Time) (faults []taskFault) {
	tasks := a.Tasks.Unpack()
	for _, task := range a.Spec(s).LookupTaskGroup(a.Group).Tasks {
		t := tasks[task.Name]
		if t == nil {
			continue
		}
		finishes := jobspec.IsBatch(a.JobType) && task.Lifecycle == nil || task.Lifecycle != nil && !task.Lifecycle.Sidecar
		own := faultsOf(t, finishes, now)
		if i := slices.IndexFunc(t.Events, func(e *api.TaskEvent) bool { return e.Type == unhealthyEvent }); own == nil && i >= 0 && !a.Healthy() {
			own = []fault{{unhealthy, t.Events[i]}}
		}
		for _, f := range own {
			faults = append(faults, taskFault{f, a.Job.Namespace, a.Group, task})
		}
	}
	// A task that is unhealthy only because another cannot start is no cause of its own.
	if slices.ContainsFunc(faults, func(f taskFault) bool { return f.cause != unhealthy }) {
		return slices.DeleteFunc(faults, func(f taskFault) bool { return f.cause == unhealthy })
	}
	return faults
}

func (q jobInquiry) addFaults(found *occurrences, a *state.Alloc) {
	if a.Status == api.AllocClientStatusLost || a.Unknown() {
		found.add(a, occurrenceKey{cause: nodeLost, about: a.NodeID}, func() why.Finding {
			return why.Finding{Problem: fmt.Sprintf("The node %q has stopped answering, or was removed.", a.NodeName), Fix: "muster why node " + shell.Quote(a.NodeName)}
		})
		return
	}
	faults := taskFaults(q.state, a, q.now)
	for _, f := range faults {
		key := occurrenceKey{cause: f.cause, group: a.Group, task: f.task.Name, code: f.event.ExitCode}
		if isWait(f.event) { // the rest of a refusal names its decision, which differs each time
			key.about, _, _ = strings.Cut(f.event.DisplayMessage, ": Unexpected response code")
		}
		found.add(a, key, func() why.Finding {
			return why.Finding{Problem: f.problem(), Evidence: evidenceOf(f, a.Tasks.Unpack()[f.task.Name]), Fix: f.fix()}
		})
	}
	switch {
	case faults != nil:
	case a.Status == api.AllocClientStatusFailed:
		found.add(a, occurrenceKey{cause: allocFailed, group: a.Group}, func() why.Finding {
			return why.Finding{Problem: fmt.Sprintf("The group %q has failed.", a.Group), Evidence: latestEvents(a), Fix: command("alloc status", a.Job.Namespace, a.ID)}
		})
	case a.Active() && (a.Status == api.AllocClientStatusPending || awaitsOtherTasks(q.state, a)):
		found.add(a, occurrenceKey{cause: notStarted, group: a.Group}, func() why.Finding { return q.wordNotStarted(a) })
	}
	if a.Status == api.AllocClientStatusFailed && a.Next == "" && !a.Stopped && isWanted(q.state, a) {
		due := state.Evals.Get(q.state, a.FollowupEvalID)
		found.add(a, occurrenceKey{cause: notRescheduled, group: a.Group, about: fmt.Sprint(state.IsOpenEval(due))}, func() why.Finding { return q.wordRescheduling(a, due) })
	}
}

// awaitsOtherTasks reports whether a main task has never started.
func awaitsOtherTasks(s *store.Snapshot, a *state.Alloc) bool {
	tasks := a.Tasks.Unpack()
	return slices.ContainsFunc(a.Spec(s).LookupTaskGroup(a.Group).Tasks, func(task *api.Task) bool {
		t := tasks[task.Name]
		return task.Lifecycle == nil && t != nil && t.State == "pending" && t.StartedAt.IsZero()
	})
}

func evidenceOf(f taskFault, t *api.TaskState) []string {
	lines := []string{fmt.Sprintf("%s %s: %s", formatTime(time.Unix(0, f.event.Time)), f.event.Type, f.event.DisplayMessage)}
	// An exit that the client ordered has its reason in an earlier event.
	for _, e := range slices.Backward(t.Events) {
		if reason := cmp.Or(e.KillReason, e.Details["restart_reason"]); e.Time < f.event.Time && (e.Type == api.TaskKilling || e.Type == api.TaskRestartSignal) && reason != "" {
			lines = append(lines, fmt.Sprintf("%s %s: %s", formatTime(time.Unix(0, e.Time)), e.Type, reason))
			break
		}
	}
	if t.Restarts > 0 {
		lines = append(lines, why.Count(int(t.Restarts), "restart")+" so far")
	}
	return lines
}

func latestEvents(a *state.Alloc) (lines []string) {
	tasks := a.Tasks.Unpack()
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		if t := tasks[name]; len(t.Events) > 0 {
			last := t.Events[len(t.Events)-1]
			lines = append(lines, fmt.Sprintf("task %q is %s; its last event is %s: %s", name, t.State, last.Type, last.DisplayMessage))
		}
	}
	return lines
}

func (q jobInquiry) wordNotStarted(a *state.Alloc) why.Finding {
	f := why.Finding{
		Problem:  fmt.Sprintf("The group %q has not started yet.", a.Group),
		Evidence: append([]string{fmt.Sprint("placed ", q.now.Sub(time.Unix(0, a.CreateTime)).Round(time.Second), " ago")}, latestEvents(a)...),
		Fix:      "Wait for the step in its last event. Its main tasks also wait until each prestart task has ended, unless that has sidecar = true.",
	}
	if len(a.Tasks.Unpack()) == 0 {
		f.Evidence = append(f.Evidence, "its node has not reported on it")
		f.Fix = "If that lasts: muster why node " + shell.Quote(a.NodeName)
	}
	return f
}

func (q jobInquiry) wordRescheduling(a *state.Alloc, due *api.Evaluation) why.Finding {
	f := why.Finding{Fix: "Once the cause is mended, to try again at once: " + q.command("job eval -force-reschedule")}
	policy := a.Spec(q.state).LookupTaskGroup(a.Group).ReschedulePolicy
	switch {
	case state.IsOpenEval(due):
		f.Problem = fmt.Sprintf("The group %q waits to be rescheduled.", a.Group)
		f.Evidence = []string{"the next attempt is at " + formatTime(due.WaitUntil)}
	case jobspec.IsSystem(a.JobType) || policy == nil:
		f.Problem = fmt.Sprintf("The group %q is not placed again until the job or a node changes.", a.Group)
	default:
		f.Problem = fmt.Sprintf("The group %q has failed, and no replacement is planned.", a.Group)
		f.Evidence = []string{fmt.Sprintf("it was rescheduled %s; its reschedule block has attempts = %d, interval = %q and unlimited = %t",
			why.Count(len(a.Reschedules), "time"), *policy.Attempts, *policy.Interval, *policy.Unlimited)}
	}
	return f
}

// endOfLog returns the last lines of a task's stderr or, if that is empty, of its stdout.
func (q jobInquiry) endOfLog(a *state.Alloc, task string) (lines []string) {
	if !q.Request.Allows(acl.ReadFS.On(a.Job.Namespace)) && !q.Sees(partLogs, acl.ReadLogs.On(a.Job.Namespace)) {
		return nil
	}
	for _, stream := range []string{"stderr", "stdout"} {
		query := url.Values{"task": {task}, "type": {stream}, "origin": {"end"}, "offset": {fmt.Sprint(logBytes)}, "plain": {"true"}, "namespace": {a.Job.Namespace}}
		var text []byte
		err := q.Get(partLogs, wire.Nomad, "/v1/client/fs/logs/"+a.ID+"?"+query.Encode(), &text)
		if errors.Is(err, why.ErrNotFound) {
			return []string{"its node no longer has its logs"}
		} else if err != nil {
			return nil
		}
		q.Saw(partLogs)
		for line := range bytes.Lines(bytes.TrimSpace(text)) {
			lines = append(lines, stream+": "+string(bytes.TrimRight(line, "\r\n")))
		}
		if lines != nil {
			// A task that restarts writes the same lines again.
			lines = slices.Compact(lines)
			return lines[max(0, len(lines)-logLines):]
		}
	}
	return []string{"it has written nothing to stderr or stdout"}
}
