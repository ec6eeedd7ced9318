// The panel with a task's output.

import { inNamespace, path } from '../../api.js';
import { h } from '../../dom.js';
import { Log } from '../../log.js';
import { contents, notice } from '../../panel.js';
import { choice, field } from '../../widgets.js';
import { chosenTask, taskField } from './layout.js';

export function logs(page, a) {
  const task = chosenTask(page, a).Name;
  const type = page.params.log === 'stderr' ? 'stderr' : 'stdout';
  const request = { api: 'nomad', path: path`/v1/client/fs/logs/${a.ID}`, query: { task, type }, needs: [inNamespace('read-logs', a.Namespace)] };
  const log = page.keep(request, () => new Log(request, page.redraw));
  const show = text => [
    log.cut && h('p.quiet', 'Earlier output is not shown.'),
    text
      ? h('div.log', { tabindex: 0, role: 'log', 'aria-label': `${type} of ${task}` }, h('pre', text))
      : h('p.empty', `The task has written nothing to ${type}.`),
    ending(log, a.TaskStates?.[task]),
  ];
  return [
    h('div.row', taskField(page, a), field('Stream', choice(type, log => page.remember({ log }), [['stdout', 'stdout'], ['stderr', 'stderr']]))),
    contents(log, show, `The client has no such log: ${log.absent}`),
  ];
}

function ending(log, state) {
  if (log.absent) return notice('plain', 'The log has ended: the client no longer has it.');
  return !log.failure && state?.State === 'dead' && notice('plain', 'The log has ended: the task is no longer running.');
}
