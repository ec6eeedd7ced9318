// How far a client's drain has come, or how its last one ended.

import { h } from '../../dom.js';
import { tokenLink } from '../../links.js';
import { box } from '../../panel.js';
import { badge, bar, facts, number, when } from '../../widgets.js';
import { isActive, isLive, isStopping } from '../allocation/status.js';

export function drainProgress(node, allocations, totals) {
  const { DrainStrategy: strategy, LastDrain: last } = node;
  // An old drain explains nothing once the client takes work again.
  if (!last || (!strategy && node.SchedulingEligibility === 'eligible')) return null;
  return box(strategy ? 'Drain' : 'Last drain', facts({
    Status: badge(last.Status),
    Message: last.Meta?.message,
    Started: when(last.StartedAt),
    Ended: !strategy && when(last.UpdatedAt),
    Deadline: strategy && deadline(strategy),
    'System jobs': strategy && (strategy.IgnoreSystemJobs ? 'keep running' : 'stop last'),
    By: last.AccessorID && tokenLink(last.AccessorID),
  }), strategy && allocations.data && totals.data && progress(strategy, allocations, totals.data));
}

function deadline({ Deadline, ForceDeadline }) {
  if (Deadline < 0) return 'at once, by force';
  return Deadline === 0 ? 'none' : when(ForceDeadline);
}

function progress({ StartedAt, IgnoreSystemJobs }, { data: rows, partial }, { Allocated }) {
  const staying = rows.filter(a => IgnoreSystemJobs && isActive(a) && a.Job.Type === 'system').length;
  const left = Math.max(Allocated.Allocs - staying, 0);
  const stopping = rows.filter(isStopping).length;
  const ended = rows.filter(a => !isLive(a) && a.ModifyTime / 1e6 >= Date.parse(StartedAt)).length;
  return h('div.drain-progress',
    bar({ good: ended, warn: stopping }, ended + stopping + left),
    h('p', `${number(ended)} ended, ${number(stopping)} stopping, ${number(left)} still to go.`,
      partial && ' Hidden allocations are counted only among those still to go.'));
}
