// The page that runs a command in a task. The address may choose the task, but neither holds the command nor starts it.

import { toolbar } from '../../action.js';
import { inNamespace, session } from '../../api.js';
import { h } from '../../dom.js';
import { box, notice, outcome } from '../../panel.js';
import { Exec } from '../../terminal/exec.js';
import { button, field, form, input } from '../../widgets.js';
import { chosenTask, taskField } from './layout.js';
import { isReported, taskStatus } from './status.js';

const WORD = /(?:[^\s"']|"[^"]*"|'[^']*')+/g;

// wordsOf splits a command at the spaces that are not in quotes. It returns null if a quote is not closed.
function wordsOf(text) {
  if (text.replace(WORD, '').trim()) return null;
  return (text.match(WORD) ?? []).map(word => word.replace(/"([^"]*)"|'([^']*)'/g, '$1$2'));
}

export function terminal(page, a) {
  const task = chosenTask(page, a);
  const state = a.TaskStates?.[task.Name];
  const running = isReported(a) && state?.State === 'running';
  const { command = '/bin/sh', started } = page.state;
  const words = wordsOf(command);
  // An Exec ends with the page, or if the allocation or the token goes. It is made by the click, so no drawing can start it again.
  const exec = started?.token === session.token ? page.keep(['exec', started.number], () => started.exec) : null;
  const busy = Boolean(exec?.active);
  const isolated = task.Driver !== 'raw_exec';
  const needs = (isolated ? ['alloc-exec'] : ['alloc-exec', 'alloc-node-exec']).map(capability => inNamespace(capability, a.Namespace));
  const ready = running && words?.length > 0 && !busy;
  const start = () => {
    if (!ready || page.permits.lacks('nomad', needs).length) return;
    const exec = new Exec({ allocation: a.ID, task: task.Name, command: words }, page.redraw);
    page.update({ started: { exec, number: (started?.number ?? 0) + 1, token: session.token } });
  };
  const controls = busy
    ? h('div.actions', button('Close the terminal', () => exec.stop()))
    : toolbar(page, { label: 'Open a terminal', api: 'nomad', needs, submits: true, disabled: !ready });
  return box('Terminal',
    form('', start,
      h('div.row.terminal-settings',
        taskField(page, a, { disabled: busy }),
        field('Command', input(command, command => page.update({ command }), { disabled: busy, autocapitalize: 'off' }))),
      !words && notice('warn', 'The command has a quote that is not closed.'),
      !running && !busy && notice('plain', `A terminal needs a running task, and ${task.Name} is ${taskStatus(a, state)}.`),
      !isolated && h('p.quiet', `The driver raw_exec isolates nothing: the command runs on ${a.NodeName} itself.`),
      controls),
    h('div.contents', exec && progress(exec)),
    exec && exec.hasScreen && h('iframe.terminal', { key: exec, src: 'assets/terminal/frame.html', title: 'Terminal', onload: event => exec.attach(event.target) }));
}

function progress(exec) {
  const words = {
    connecting: () => notice('plain', 'Connecting…'),
    open: () => notice('plain', 'Connected. ', h('kbd', 'Shift+Tab'), ' moves the focus out of the terminal. Leaving this page ends the command.'),
    exited: () => notice(exec.exitCode ? 'bad' : 'good', `The command ended with exit code ${exec.exitCode}.`),
    closed: () => notice('plain', 'The terminal was closed.'),
    failed: () => outcome({ failure: exec.failure }),
  };
  return [
    exec.silent ? notice('warn', 'The connection has gone silent. What you type may arrive late, or not at all.') : words[exec.state](),
    exec.dropped && notice('warn', 'The command wrote faster than the terminal could draw, so some of its output is missing.'),
  ];
}
