// The state of an allocation and its tasks. What a client last reported is not taken for the present.

import { h } from '../../dom.js';
import { badge, count } from '../../widgets.js';

// These are the limits by which `muster why` finds a crash loop, in milliseconds.
const SETTLE_TIME = 30_000;
const LOOP_WINDOW = 600_000;

export const isLive = a => ['pending', 'running', 'unknown'].includes(a.ClientStatus);

// isActive is true of the allocations that the servers count in a client's load.
export const isActive = a => isLive(a) && a.DesiredStatus === 'run';

// isReported is true while its client runs it and is heard from.
export const isReported = a => ['pending', 'running'].includes(a.ClientStatus);

export const isStopping = a => isReported(a) && ['stop', 'evict'].includes(a.DesiredStatus);

export const lastExit = state => state?.Events?.findLast(event => event.Type === 'Terminated');

const statesOf = a => Object.values(a.TaskStates ?? {});

// A restart that a user or a template asked for has no reason.
const failuresOf = state => (state.Events ?? []).filter(event => event.Type === 'Restarting' && event.RestartReason);

function keepsRestarting(state) {
  if (state.State === 'pending') return failuresOf(state).length > 0;
  const recent = failuresOf(state).filter(event => Date.now() - event.Time / 1e6 < LOOP_WINDOW);
  const settled = Date.now() - Date.parse(state.StartedAt) > SETTLE_TIME;
  return state.State === 'running' && recent.length > (settled ? 1 : 0);
}

function statusOf(a) {
  if (isStopping(a)) return 'stopping';
  return isReported(a) && statesOf(a).some(keepsRestarting) ? 'restarting' : a.ClientStatus;
}

export function taskStatus(a, state) {
  if (state?.Failed) return 'failed';
  if (state?.State === 'dead') return 'dead';
  if (!isReported(a)) return a.ClientStatus;
  if (isStopping(a)) return 'stopping';
  return state && keepsRestarting(state) ? 'restarting' : state?.State ?? 'pending';
}

export const isUnhealthy = a =>
  ['failed', 'lost', 'unknown', 'restarting'].includes(statusOf(a)) || (isActive(a) && a.DeploymentStatus?.Healthy === false);

const wordBadge = word => badge(word === 'restarting' ? 'warning' : word, word);

export const taskBadge = (a, state) => wordBadge(taskStatus(a, state));

export function statusBadges(a) {
  const states = statesOf(a);
  const status = statusOf(a);
  const restarts = states.reduce((sum, state) => sum + state.Restarts, 0);
  const hasCrashed = states.some(state => failuresOf(state).length > 0);
  const crash = ['failed', 'restarting'].includes(status) && lastExit(states.find(state => state.Failed) ?? states.find(keepsRestarting));
  return h('span.chips',
    wordBadge(status),
    crash && badge('failed', crash.Details?.oom_killed === 'true' ? 'out of memory' : `exit code ${crash.ExitCode}`),
    restarts > 0 && badge(hasCrashed ? 'warning' : 'plain', count(restarts, 'restart')),
    a.DeploymentStatus?.Canary && badge('canary'),
    a.DeploymentStatus?.Healthy === false && badge('unhealthy'));
}
