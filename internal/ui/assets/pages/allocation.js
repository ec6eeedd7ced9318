// One allocation with its tasks, events and logs, and the tables that list allocations elsewhere.

import { all, on, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { Log } from '../log.js';
import { box, caveats, contents, panel } from '../panel.js';
import { table } from '../table.js';
import { badge, choice, facts, field, heading, mebibytes, megahertz, meter, when } from '../widgets.js';

export const routes = [['allocations/(.+)', allocation, 'nomad']];

const isLive = a => ['pending', 'running', 'unknown'].includes(a.ClientStatus);

export const newestFirst = rows => rows.sort((a, b) => isLive(b) - isLive(a) || b.CreateIndex - a.CreateIndex);

function statusBadge({ ClientStatus, DeploymentStatus: deployed }) {
  return h('span.chips', badge(ClientStatus), deployed?.Canary && badge('canary'), deployed?.Healthy === false && badge('unhealthy'));
}

// allocationTable leaves out one column, which would say the same in each row.
export function allocationTable(page, feed, without) {
  const columns = {
    Allocation: a => link(address.allocation(a.ID), h('code', short(a.ID))),
    Status: statusBadge,
    Job: a => link(address.job(a.JobID, a.Namespace), a.JobID),
    Group: a => a.TaskGroup,
    Version: a => a.JobVersion ?? a.Job?.Version,
    Client: a => link(address.client(a.NodeID), a.NodeName),
    Changed: a => when(a.ModifyTime),
  };
  delete columns[without];
  const text = a => [a.ID, a.Name, a.ClientStatus, a.NodeName];
  return table(page, { name: 'allocations', feed, columns, text, size: 20, none: 'No allocations.' });
}

export const eventsOf = a =>
  Object.entries(a.TaskStates ?? {}).flatMap(([task, state]) => (state.Events ?? []).map(event => ({ ...event, task, allocation: a.ID })).reverse());

export function eventTable(page, feed, events, more) {
  const columns = {
    Time: event => when(event.Time),
    ...more,
    Task: event => event.task,
    Event: event => (event.FailsTask ? badge('failed', event.Type) : event.Type),
    Detail: event => event.DisplayMessage,
  };
  return table(page, { name: 'events', feed, rows: events.sort((a, b) => b.Time - a.Time), columns, size: 10, none: 'No task has reported anything yet.' });
}

function allocation(page, id) {
  const feed = page.watch({ api: 'nomad', path: path`/v1/allocation/${id}`, needs: [all('nomad.namespace:read-job')], whole: true });
  const a = feed.data;
  const need = permission => on(permission, a.Namespace);
  const top = heading(a?.Name ?? short(id), { under: [link(to('jobs'), 'Jobs'), a && [' · ', link(address.job(a.JobID, a.Namespace), a.JobID)]] });
  const summary = panel('Allocation', feed, describe, 'There is no such allocation. Those that have ended are collected after a while.');
  if (!a) return [top, summary];
  const tasks = a.Job.TaskGroups.find(group => group.Name === a.TaskGroup).Tasks;
  return [
    top,
    summary,
    box('Tasks', taskTable(page, feed, tasks, need)),
    box('Logs', logs(page, a, tasks, need)),
    box('Events', eventTable(page, feed, eventsOf(a))),
  ];
}

function describe(a) {
  const other = id => id && link(address.allocation(id), h('code', short(id)));
  return facts({
    Status: statusBadge(a),
    ID: h('code', a.ID),
    Client: link(address.client(a.NodeID), a.NodeName),
    Version: a.Job.Version,
    Created: when(a.CreateTime),
    Ports: (a.AllocatedResources?.Shared?.Ports ?? []).map(port => `${port.Label} ${port.HostIP}:${port.Value}`).join(', '),
    Reason: a.DesiredDescription,
    Replaces: other(a.PreviousAllocation),
    'Replaced by': other(a.NextAllocation),
  });
}

function taskTable(page, feed, tasks, need) {
  const a = feed.data;
  const stats = a.ClientStatus === 'running' &&
    page.watch({ api: 'nomad', path: path`/v1/client/allocation/${a.ID}/stats`, needs: [need('nomad.namespace:read-job')], every: 3000 });
  const use = show => task => {
    const usage = stats?.data?.Tasks?.[task.Name]?.ResourceUsage;
    return usage ? show(usage, task.Resources) : '—';
  };
  const state = task => a.TaskStates?.[task.Name];
  const columns = {
    Task: task => task.Name,
    State: task => badge(state(task)?.Failed ? 'failed' : state(task)?.State ?? 'pending'),
    Driver: task => task.Driver,
    Restarts: task => state(task)?.Restarts ?? 0,
    CPU: use(({ CpuStats }, asked) => meter(CpuStats?.TotalTicks ?? 0, asked.CPU, megahertz)),
    Memory: use(({ MemoryStats: memory }, asked) => meter((memory?.RSS || memory?.Usage || 0) / 2 ** 20, asked.MemoryMB, mebibytes)),
  };
  return [stats && caveats(stats), table(page, { name: 'tasks', feed, rows: tasks, columns })];
}

function logs(page, a, tasks, need) {
  const task = page.params.task ?? (tasks.find(task => !task.Lifecycle) ?? tasks[0]).Name;
  const type = page.params.log === 'stderr' ? 'stderr' : 'stdout';
  const request = { api: 'nomad', path: path`/v1/client/fs/logs/${a.ID}`, query: { task, type }, needs: [need('nomad.namespace:read-logs')] };
  const log = page.keep([request, a.TaskStates?.[task]?.State], () => new Log(request, page.redraw));
  return [
    h('div.row',
      field('Task', choice(task, task => page.remember({ task }), tasks.map(({ Name }) => [Name, Name]))),
      field('Stream', choice(type, log => page.remember({ log }), [['stdout', 'stdout'], ['stderr', 'stderr']]))),
    contents(log, text => (text
      ? h('div.log', { tabindex: 0, role: 'log', 'aria-label': `${type} of ${task}` }, h('pre', text))
      : h('p.empty', `The task has written nothing to ${type}.`)), 'The client has no such log.'),
  ];
}
