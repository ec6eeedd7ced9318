// Restarting and stopping an allocation.

import { toolbar } from '../../action.js';
import { call, inNamespace, path } from '../../api.js';
import { h } from '../../dom.js';
import { short } from '../../links.js';
import { choice, field } from '../../widgets.js';
import { groupOf } from './layout.js';
import { isActive, isReported } from './status.js';

const list = names => new Intl.ListFormat('en').format(names);

export function actions(page, a) {
  const common = { api: 'nomad', needs: [inNamespace('alloc-lifecycle', a.Namespace)], tone: 'danger' };
  return isActive(a) && toolbar(page, isReported(a) && { ...common, ...restart(a) }, { ...common, ...stop(a) });
}

const identity = a => [h('strong', a.Name), ' (', h('code', short(a.ID)), ') on ', h('strong', a.NodeName)];

function restart(a) {
  const tasks = groupOf(a).Tasks.filter(task => task.Lifecycle?.Hook !== 'poststop');
  const names = some => some.map(task => task.Name);
  const finished = task => a.TaskStates?.[task.Name]?.State === 'dead';
  const running = tasks.filter(task => !finished(task));
  const targets = [
    running.length > 1 && { label: 'All running tasks', hits: names(running), body: {} },
    ...running.map(({ Name }) => ({ label: Name, hits: [Name], body: { TaskName: Name } })),
    (tasks.some(finished) || !running.length) && { label: 'All tasks, also those that have finished', hits: names(tasks), body: { AllTasks: true } },
  ].filter(Boolean);
  return {
    label: 'Restart',
    what: 'restart it',
    title: 'Restart tasks of this allocation?',
    fields: { target: '0' },
    body: ({ target }, set) => [
      targets.length > 1 && field('Tasks', choice(target, target => set({ target }), targets.map(({ label }, i) => [String(i), label]))),
      h('p', 'This stops ', h('strong', list(targets[target].hits)), ' in ', identity(a), ', and starts ', targets[target].hits.length > 1 ? 'them' : 'it',
        ' again in place. The directory is kept.'),
    ],
    run: async ({ target }) => {
      await call({ api: 'nomad', method: 'PUT', path: path`/v1/client/allocation/${a.ID}/restart`, query: { namespace: a.Namespace }, body: targets[target].body });
      return `Restarted ${list(targets[target].hits)}.`;
    },
  };
}

function stop(a) {
  return {
    label: 'Stop',
    what: 'stop it',
    title: 'Stop this allocation?',
    body: () => [
      h('p', 'This stops ', identity(a), ', with ', h('strong', list(groupOf(a).Tasks.map(task => task.Name))), '.'),
      a.ClientStatus === 'unknown' && h('p', 'Its client is disconnected, so it is marked as lost now. Its tasks may run until the client is back.'),
      h('p', replacement(a)),
    ],
    run: async () => {
      await call({ api: 'nomad', method: 'PUT', path: path`/v1/allocation/${a.ID}/stop`, query: { namespace: a.Namespace } });
      return `Asked ${short(a.ID)} to stop.`;
    },
  };
}

function replacement(a) {
  if (a.NextAllocation) return `It will not be replaced, since ${short(a.NextAllocation)} has taken its place already.`;
  const where = ['system', 'sysbatch'].includes(a.Job.Type) ? 'on the same client, unless that is ineligible or down' : 'on any client that has room';
  const again = a.Job.Type.endsWith('batch') ? ' The new one starts the work again.' : '';
  return `It will be replaced ${where}.${again} To have none, stop or scale the job.`;
}
