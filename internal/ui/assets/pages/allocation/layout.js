// What all of an allocation's pages share: its heading, the links between them, and the choice of a task.

import { all, path } from '../../api.js';
import { h } from '../../dom.js';
import { address, link, short, to } from '../../links.js';
import { caveats, panel } from '../../panel.js';
import { choice, field, heading } from '../../widgets.js';

const PARTS = { Summary: '', Files: '/files', Terminal: '/terminal' };

export const groupOf = a => a.Job.TaskGroups.find(group => group.Name === a.TaskGroup);

export const partAddress = (a, part, params) => to(path`allocations/${a.ID}` + part, params);

// allocationView returns a view that calls show with the page, the allocation and its feed.
export const allocationView = show => (page, id) => {
  const feed = page.watch({ api: 'nomad', path: path`/v1/allocation/${id}`, needs: [all('nomad.namespace:read-job')], whole: true });
  const a = feed.data;
  const under = [link(to('jobs'), 'Jobs'), a && [' · ', link(address.job(a.JobID, a.Namespace), a.JobID), ' · allocation ', h('code', short(a.ID))]];
  const top = heading(a?.Name ?? short(id), { under });
  if (!a) return [top, panel('Allocation', feed, null, 'There is no such allocation. Those that have ended are collected after a while.')];
  const here = page.path.replace(/^allocations\/[^/]+/, '');
  const tab = ([label, part]) => h('a', { href: partAddress(a, part), 'aria-current': part === here && 'page' }, label);
  return [top, h('nav.allocation-parts', { 'aria-label': 'Pages of the allocation' }, Object.entries(PARTS).map(tab)), caveats(feed), show(page, a, feed)];
};

// chosenTask returns the task that the address names, or else the first main task.
export function chosenTask(page, a) {
  const tasks = groupOf(a).Tasks;
  return tasks.find(task => task.Name === page.params.task) ?? tasks.find(task => !task.Lifecycle) ?? tasks[0];
}

export const taskField = (page, a, props) =>
  field('Task', choice(chosenTask(page, a).Name, task => page.remember({ task }), groupOf(a).Tasks.map(({ Name }) => [Name, Name]), props));
