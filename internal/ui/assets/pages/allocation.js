// An allocation's pages, and the tables that list allocations elsewhere.

import { h } from '../dom.js';
import { address, link, short } from '../links.js';
import { box } from '../panel.js';
import { table } from '../table.js';
import { facts, when } from '../widgets.js';
import { why } from '../why.js';
import { actions } from './allocation/actions.js';
import { files } from './allocation/files.js';
import { allocationView, groupOf } from './allocation/layout.js';
import { logs } from './allocation/logs.js';
import { nextReschedule } from './allocation/reschedule.js';
import { services } from './allocation/services.js';
import { isUnhealthy, lastExit, statusBadges, taskBadge } from './allocation/status.js';
import { eventsOf, eventTable } from './allocation/tables.js';
import { terminal } from './allocation/terminal.js';
import { usage } from './allocation/usage.js';

export { isLive } from './allocation/status.js';
export { allocationTable, eventsOf, eventTable, newestFirst } from './allocation/tables.js';

export const routes = [
  ['allocations/([^/]+)', allocationView(overview), 'nomad'],
  ['allocations/([^/]+)/files', allocationView(files), 'nomad'],
  ['allocations/([^/]+)/terminal', allocationView(terminal), 'nomad'],
];

function overview(page, a, feed) {
  return [
    why(page, { api: 'nomad', kind: 'alloc', name: a.ID, query: { namespace: a.Namespace }, unhealthy: isUnhealthy(a) }),
    box('Allocation', describe(page, a), actions(page, a)),
    box('Tasks', taskTable(page, a, feed)),
    usage(page, a),
    services(page, a),
    box('Logs', logs(page, a)),
    box('Events', eventTable(page, feed, eventsOf(a))),
  ];
}

function describe(page, a) {
  const other = id => id && link(address.allocation(id), h('code', short(id)));
  return facts({
    Status: statusBadges(a),
    ID: h('code', a.ID),
    Client: link(address.client(a.NodeID), a.NodeName),
    Version: a.Job.Version,
    Created: when(a.CreateTime),
    Ports: (a.AllocatedResources?.Shared?.Ports ?? []).map(port => `${port.Label} ${port.HostIP}:${port.Value}`).join(', '),
    Reason: a.DesiredDescription,
    'Next reschedule': nextReschedule(page, a),
    Replaces: other(a.PreviousAllocation),
    'Replaced by': other(a.NextAllocation),
    'Preempted by': other(a.PreemptedByAllocation),
  });
}

function taskTable(page, a, feed) {
  const state = task => a.TaskStates?.[task.Name];
  const exit = event => event && [event.DisplayMessage, ' ', h('span.quiet', when(event.Time))];
  const columns = {
    Task: task => h('span.name', task.Name),
    State: task => taskBadge(a, state(task)),
    Driver: task => h('span.name', task.Driver),
    Started: task => when(state(task)?.StartedAt),
    Restarts: task => state(task)?.Restarts ?? 0,
    'Last exit': task => exit(lastExit(state(task))),
  };
  return table(page, { name: 'tasks', feed, rows: groupOf(a).Tasks, columns, unfiltered: true });
}
