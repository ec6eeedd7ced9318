// When an allocation that failed or was lost will be replaced, or why it will not.

import { inNamespace, path } from '../../api.js';
import { h } from '../../dom.js';
import { contents } from '../../panel.js';
import { count, when } from '../../widgets.js';
import { groupOf } from './layout.js';

export function nextReschedule(page, a) {
  if (a.NextAllocation) return null;
  if (a.ClientStatus === 'lost') return a.FollowupEvalID && followUp(page, a);
  if (a.ClientStatus !== 'failed') return null;
  if (a.DesiredStatus !== 'run') return 'None: it has been stopped.';
  if (a.Job.Type === 'system') return 'None: a system job is tried again when it or the client changes.';
  if (a.Job.Type === 'sysbatch') return 'None: a sysbatch job is not rescheduled.';
  if (a.FollowupEvalID) return followUp(page, a);
  return exhausted(a) ?? 'None is scheduled.';
}

function followUp(page, a) {
  const needs = [inNamespace('read-job', a.Namespace)];
  const feed = page.watch({ api: 'nomad', path: path`/v1/evaluation/${a.FollowupEvalID}`, query: { namespace: a.Namespace }, needs, every: 3000 });
  return contents(feed, ({ Status, WaitUntil }) => {
    if (Status === 'pending') return h('p', when(WaitUntil));
    if (Status === 'canceled') return h('p', 'None is scheduled.');
    return h('p', 'It was due ', when(WaitUntil), ', but no replacement has been placed.');
  }, 'None is scheduled.');
}

function exhausted(a) {
  const { Unlimited, Attempts, Interval } = groupOf(a).ReschedulePolicy;
  if (Unlimited) return null;
  if (!Attempts) return "None: the group's reschedule block allows no attempt.";
  const made = (a.RescheduleTracker?.Events ?? []).filter(event => a.ModifyTime - event.RescheduleTime < Interval).length;
  return made >= Attempts ? `None: the group's reschedule block allows ${count(Attempts, 'attempt')}, and none is left.` : null;
}
