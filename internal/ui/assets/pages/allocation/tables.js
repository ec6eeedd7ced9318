// The tables of allocations and of their events.

import { h } from '../../dom.js';
import { address, link, short } from '../../links.js';
import { table } from '../../table.js';
import { badge, when } from '../../widgets.js';
import { isLive, statusBadges } from './status.js';

export const newestFirst = rows => rows.sort((a, b) => isLive(b) - isLive(a) || b.CreateIndex - a.CreateIndex);

// allocationTable leaves out one column, which would say the same in each row.
export function allocationTable(page, feed, without, rows = feed.data) {
  const columns = {
    Allocation: a => link(address.allocation(a.ID), h('code', short(a.ID))),
    Status: statusBadges,
    Job: a => link(address.job(a.JobID, a.Namespace), a.JobID),
    Group: a => h('span.name', a.TaskGroup),
    Version: a => a.JobVersion ?? a.Job?.Version,
    Client: a => link(address.client(a.NodeID), a.NodeName),
    Changed: a => when(a.ModifyTime),
  };
  delete columns[without];
  const text = a => [a.ID, a.Name, a.Namespace];
  return table(page, { name: 'allocations', feed, rows, columns, text, size: 20, none: 'No allocations.' });
}

export const eventsOf = a =>
  Object.entries(a.TaskStates ?? {}).flatMap(([task, state]) => (state.Events ?? []).map(event => ({ ...event, task, allocation: a.ID })).reverse());

export function eventTable(page, feed, events, more) {
  const columns = {
    Time: event => when(event.Time),
    ...more,
    Task: event => h('span.name', event.task),
    Event: event => (event.FailsTask ? badge('failed', event.Type) : h('span.name', event.Type)),
    Detail: event => event.DisplayMessage,
  };
  const rows = events.sort((a, b) => b.Time - a.Time);
  return table(page, { name: 'events', feed, rows, columns, unfiltered: true, size: 10, none: 'No task has reported anything yet.' });
}
