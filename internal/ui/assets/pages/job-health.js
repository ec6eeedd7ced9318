// How a job is doing, from an overview that /v1/muster/jobs gives.

import { h } from '../dom.js';
import { badge, count, tally, toneOf } from '../widgets.js';

// Nomad's status says "running" of any job that is meant to run, so without the job's health that word is not used.
export const conditionOf = job => job.Health?.Condition ?? (job.Stop ? 'stopped' : { running: 'active', dead: 'ended' }[job.Status] ?? job.Status);

export const isUnhealthy = job => ['degraded', 'failing', 'failed', 'reverted'].includes(conditionOf(job));

export const urgency = job => ['warn', 'bad'].indexOf(toneOf(conditionOf(job)));

export function conditionBadges(job) {
  const restarts = job.Health?.Restarts;
  return h('span.chips', badge(conditionOf(job)), restarts > 0 && badge('warning', count(restarts, 'restart')));
}

export const reasonsOf = job => job.Health?.Reasons?.join('; ');

export function allocationTally({ Health, Launches }) {
  if (Launches) return h('span.quiet', `${count(Launches.Running + Launches.Pending, 'launch', 'launches')} under way`);
  if (!Health) return h('span.quiet', 'not visible');
  const { Canaries, ...counts } = Health.Allocs;
  return tally({ ...Object.fromEntries(Object.entries(counts).map(([word, n]) => [word.toLowerCase(), n])), canary: Canaries });
}
