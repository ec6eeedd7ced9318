// The difference between two versions of a job, and the plan for running one.

import { h } from '../dom.js';
import { short } from '../links.js';
import { notice } from '../panel.js';
import { badge, count, number } from '../widgets.js';

const MARKS = { Added: '+', Deleted: '-', Edited: '~' };
const UPDATES = {
  Place: 'placed', Canary: 'placed as canaries', DestructiveUpdate: 'replaced', InPlaceUpdate: 'updated in place', Migrate: 'moved', Stop: 'stopped', Ignore: 'left alone',
};

const changed = parts => (parts ?? []).filter(part => part.Type !== 'None');

function line(depth, { Type, Annotations }, text) {
  const indent = '  '.repeat(depth);
  return h('span.change', { class: Type.toLowerCase() },
    `${MARKS[Type]} ${indent}${text}`, Annotations?.length > 0 && h('em', `  (${Annotations.join(', ')})`), '\n');
}

// fieldLines shows a text of many lines, such as a template, by the lines from the first that differs to the last.
function fieldLines(depth, field) {
  const { Type, Name, Old, New } = field;
  if (!(Old + New).includes('\n')) {
    const values = { Added: [New], Deleted: [Old], Edited: [Old, New] }[Type];
    return line(depth, field, `${Name}: ${values.map(value => JSON.stringify(value)).join(' → ')}`);
  }
  const [before, after] = [Old, New].map(text => (text ? text.split('\n') : []));
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const middle = (lines, Type) => lines.slice(head, lines.length - tail).map(text => line(depth + 1, { Type }, text));
  return [line(depth, field, `${Name}, from line ${head + 1}:`), middle(before, 'Deleted'), middle(after, 'Added')];
}

function lines(depth, { Fields, Objects, TaskGroups, Tasks }) {
  const block = title => part => [line(depth, part, title(part)), lines(depth + 1, part)];
  return [
    changed(Fields).map(field => fieldLines(depth, field)),
    changed(Objects).map(block(object => object.Name)),
    changed(TaskGroups).map(block(group => `group ${JSON.stringify(group.Name)}`)),
    changed(Tasks).map(block(task => `task ${JSON.stringify(task.Name)}`)),
  ];
}

export const diffView = diff => (diff.Type === 'None' ? h('p.empty', 'There is no difference.') : h('pre.diff', { tabindex: 0, 'aria-label': 'Difference' }, lines(0, diff)));

export function planView({ Diff, Annotations, FailedTGAllocs, Warnings, NextPeriodicLaunch }) {
  const effects = ([group, updates]) => {
    const some = Object.keys(UPDATES).filter(kind => updates[kind] > 0);
    const effect = kind => [' ', badge(['DestructiveUpdate', 'Stop'].includes(kind) ? 'warning' : kind, `${number(updates[kind])} ${UPDATES[kind]}`)];
    return h('li', h('strong', group), ':', some.length ? some.map(effect) : ' nothing to do');
  };
  const preempted = Annotations?.PreemptedAllocs ?? [];
  return [
    h('ul.plain', Object.entries(Annotations?.DesiredTGUpdates ?? {}).map(effects)),
    Object.entries(FailedTGAllocs ?? {}).map(unplaced),
    preempted.length > 0 && notice('warn', h('strong', `It would stop ${count(preempted.length, 'allocation')} of other jobs:`), ' ',
      preempted.slice(0, 20).map(a => `${a.Name} (${short(a.ID)})`).join(', '), preempted.length > 20 && '…'),
    Warnings && notice('warn', h('p', h('strong', 'Warnings')), h('p.lines', Warnings)),
    new Date(NextPeriodicLaunch) > 0 && h('p', `Its next launch would be at ${new Date(NextPeriodicLaunch).toLocaleString()}.`),
    Diff.Type === 'Added' ? h('details', h('summary', 'All its settings'), diffView(Diff)) : diffView(Diff),
  ];
}

function unplaced([group, metric]) {
  const reasons = [
    metric.NodesEvaluated === 0 && 'No client is eligible in its datacenters and pool.',
    ...Object.entries(metric.ConstraintFiltered ?? {}).map(([what, n]) => `${count(n, 'client')} ruled out by: ${what}.`),
    ...Object.entries(metric.DimensionExhausted ?? {}).map(([what, n]) => `${count(n, 'client')} short of: ${what}.`),
  ];
  return notice('bad', h('strong', `${count(metric.CoalescedFailures + 1, 'allocation')} of ${group} cannot be placed.`), ' ', reasons.filter(Boolean).join(' '));
}
