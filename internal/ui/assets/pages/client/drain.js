// The dialogs that start, change and cancel a drain.

import { call, path } from '../../api.js';
import { h } from '../../dom.js';
import { notice } from '../../panel.js';
import { choice, field, input, tick } from '../../widgets.js';
import { dryRun, watchDryRun } from './dryrun.js';

const NANOSECONDS = { h: 3600e9, m: 60e9, s: 1e9 };
const MAX_DEADLINE = 24 * 365 * NANOSECONDS.h;

const MODES = {
  deadline: { label: 'With a deadline', effect: 'Services move a few at a time, and batch work may finish. At the deadline, all that is left is stopped.' },
  patient: { label: 'With no deadline', effect: 'Services move a few at a time, and batch work may take as long as it needs.', deadline: 0 },
  force: { label: 'By force', effect: 'All allocations are stopped at once, before any replacement runs. Batch work is not run again.', deadline: -1 },
};

// durationOf returns the nanoseconds of a text such as "1h30m", or null.
function durationOf(text) {
  const bare = text.toLowerCase().replace(/\s/g, '');
  if (!/^(\d+(\.\d+)?[hms])+$/.test(bare)) return null;
  const total = [...bare.matchAll(/([\d.]+)([hms])/g)].reduce((sum, [, n, unit]) => sum + Math.round(n * NANOSECONDS[unit]), 0);
  return total > 0 && total <= MAX_DEADLINE ? total : null;
}

const deadlineOf = ({ mode, deadline }) => MODES[mode].deadline ?? durationOf(deadline);

const setDrain = (node, body) => call({ api: 'nomad', method: 'PUT', path: path`/v1/node/${node.ID}/drain`, body });

export function drain(page, node) {
  const current = node.DrainStrategy;
  const meta = (current && node.LastDrain?.Meta) || {};
  const secondsLeft = current?.Deadline > 0 && Math.ceil((Date.parse(current.ForceDeadline) - Date.now()) / 1000);
  const plan = fields => watchDryRun(page, node, fields.ignoreSystem);
  return {
    label: current ? 'Change the drain' : 'Drain',
    what: current ? 'change its drain' : 'drain it',
    title: current ? `Change the drain of ${node.Name}?` : `Drain ${node.Name}?`,
    tone: 'danger',
    fields: {
      mode: current?.Deadline === 0 ? 'patient' : 'deadline',
      deadline: secondsLeft > 0 ? `${Math.ceil(secondsLeft / 60)}m` : '1h',
      ignoreSystem: current?.IgnoreSystemJobs ?? false,
      message: meta.message ?? '',
      params: {},
    },
    body: (fields, set) => [settings(fields, set), h('h3', 'Dry run'), dryRun(plan(fields), fields, set)],
    confirm: ({ mode }) => (mode === 'force' ? 'Drain by force' : 'Drain'),
    ready: fields => plan(fields).loaded && !plan(fields).failure && deadlineOf(fields) !== null,
    run: async fields => {
      const Meta = { ...meta, message: fields.message.trim() || undefined };
      await setDrain(node, { DrainSpec: { Deadline: deadlineOf(fields), IgnoreSystemJobs: fields.ignoreSystem }, Meta });
      return `Draining ${node.Name}.`;
    },
  };
}

function settings(fields, set) {
  const { mode, deadline, ignoreSystem, message } = fields;
  return [
    h('div.row.drain-settings',
      field('How', choice(mode, mode => set({ mode }), Object.entries(MODES).map(([mode, { label }]) => [mode, label]))),
      mode === 'deadline' && field('Deadline, from now', input(deadline, deadline => set({ deadline }), { size: 12 })),
      field('Message', input(message, message => set({ message }), { maxlength: 1024, placeholder: 'Optional' }))),
    deadlineOf(fields) === null && notice('warn', 'Write a deadline such as 90s, 10m or 1h30m, of at most a year.'),
    h('p', MODES[mode].effect, ' The client is ineligible from now on.'),
    tick('Leave system jobs running', ignoreSystem, ignoreSystem => set({ ignoreSystem })),
  ];
}

export function cancelDrain(node) {
  return {
    label: 'Cancel the drain',
    what: 'cancel its drain',
    title: `Cancel the drain of ${node.Name}?`,
    fields: { eligible: true },
    body: ({ eligible }, set) => [
      h('p', 'The allocations that are left stay. Those that have moved do not come back.'),
      tick('Make it eligible again', eligible, eligible => set({ eligible })),
    ],
    confirm: 'End the drain',
    run: async ({ eligible }) => {
      await setDrain(node, { DrainSpec: null, MarkEligible: eligible });
      return 'The drain was canceled.';
    },
  };
}
