// Charts of what each task has used since the page was opened, against what it asked for.

import { inNamespace, path } from '../../api.js';
import { h } from '../../dom.js';
import { box, caveats } from '../../panel.js';
import { mebibytes, megahertz } from '../../widgets.js';
import { groupOf } from './layout.js';

const EVERY = 2000; // milliseconds between samples
const GAP = 3 * EVERY; // samples that are further apart are not joined
const MAX_SAMPLES = 300;
const SPAN = { least: 60_000, most: MAX_SAMPLES * EVERY };
const SIZE = 100; // of a chart's coordinates, which are stretched to fit

const MEASURES = {
  CPU: { unit: megahertz, asked: given => given.Cpu.CpuShares, used: ({ CpuStats }) => CpuStats?.TotalTicks ?? 0 },
  Memory: { unit: mebibytes, asked: given => given.Memory.MemoryMB, used: ({ MemoryStats: memory }) => (memory?.RSS || memory?.Usage || 0) / 2 ** 20 },
};

export function usage(page, a) {
  const samples = (page.state.samples ??= []);
  const record = stats => {
    samples.push({ time: Date.now(), tasks: new Map(Object.entries(stats.Tasks ?? {})) });
    samples.splice(0, samples.length - MAX_SAMPLES);
    return stats;
  };
  const needs = [inNamespace('read-job', a.Namespace)];
  const feed = a.ClientStatus === 'running' && page.watch({ api: 'nomad', path: path`/v1/client/allocation/${a.ID}/stats`, needs, every: EVERY, shape: record });
  if (!feed && !samples.length) return null;
  const now = Date.now();
  const shown = samples.filter(sample => now - sample.time <= SPAN.most);
  const span = Math.max(now - (shown[0]?.time ?? now), SPAN.least);
  const current = Boolean(feed) && !feed.failure && now - shown.at(-1)?.time < GAP;
  const charts = ({ Name }) => h('div.task-usage', { role: 'group', 'aria-label': Name }, h('h3', Name), Object.entries(MEASURES).map(([title, measure]) => {
    const valueOf = use => (use ? measure.used(use.ResourceUsage) : null);
    const points = shown.map(({ time, tasks }) => ({ time, value: valueOf(tasks.get(Name)) }));
    return chart({ title, points, unit: measure.unit, asked: measure.asked(a.AllocatedResources.Tasks[Name]), now, span, current });
  }));
  const tasks = groupOf(a).Tasks.filter(({ Name }) => shown.some(sample => sample.tasks.has(Name)));
  return box('Use of resources',
    h('div.contents', feed && caveats(feed), tasks.map(charts)),
    tasks.length
      ? h('p.quiet', `The last ${Math.round(span / 1000)} seconds. The dashed line is what the task asked for.`)
      : h('p.empty', 'No task has been measured yet.'));
}

function chart({ title, points, unit, asked, now, span, current }) {
  const peak = Math.max(...points.map(point => point.value ?? 0));
  const latest = current ? points.at(-1).value : null;
  const x = time => (SIZE * (1 - (now - time) / span)).toFixed(2);
  const y = value => (SIZE * (0.97 - (0.87 * value) / Math.max(asked, peak, 1))).toFixed(2);
  const step = ({ time, value }, i) => {
    if (value === null) return '';
    const joins = i > 0 && points[i - 1].value !== null && time - points[i - 1].time <= GAP;
    return joins ? `L${x(time)} ${y(value)}` : `M${x(time)} ${y(value)}h0`; // h0 draws a lone sample as a dot
  };
  return h('figure.chart', { class: latest > asked ? 'warn' : 'accent' },
    h('figcaption',
      h('span', title, ' ', h('strong', latest === null ? 'not measured now' : unit(latest))),
      h('span.quiet', `peak ${unit(peak)}, asked for ${unit(asked)}`)),
    h('svg', { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
      h('path.asked', { d: `M0 ${y(asked)}H${SIZE}` }),
      h('path.used', { d: points.map(step).join('') })));
}
