// One job, with its deployment, allocations and events.

import { inNamespace, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { caveats, panel } from '../panel.js';
import { filterBox } from '../table.js';
import { why } from '../why.js';
import { chips, facts, heading, when } from '../widgets.js';
import { allocationTable, eventsOf, eventTable, newestFirst } from './allocation.js';
import { deploymentPanel } from './deployment.js';
import { jobActions, watchOfJob, withText } from './job-actions.js';
import { allocationTally, conditionBadges, isUnhealthy, reasonsOf } from './job-health.js';

const MAX_EVENT_SOURCES = 200; // allocations

export function job(page, id, namespace = 'default') {
  const watch = (part, shape) => watchOfJob(page, { ID: id, Namespace: namespace }, part, { shape });
  const top = heading(id, { under: [link(to('jobs'), 'Jobs'), ` · namespace ${namespace}`], actions: filterBox(page, 'Filter allocations') });
  const [deployments, allocations, spec] = [watch('/deployments'), watch('/allocations', newestFirst), watch('', withText)];
  const overview = page.watch({ api: 'nomad', path: path`/v1/muster/job/${id}`, query: { namespace }, needs: [inNamespace('read-job', namespace)], every: 1000 });
  const summary = panel('Job', spec, job => [
    describe(job, overview.data, nextReschedule(watch('/evaluations'))),
    !spec.failure && caveats(overview),
    jobActions(page, job, overview.data),
  ], 'There is no such job.');
  if (!spec.data) return [top, null, summary];
  const launchesOthers = spec.data.Periodic || (spec.data.ParameterizedJob && !spec.data.Dispatched);
  return [
    top,
    !spec.data.Stop && why(page, { api: 'nomad', kind: 'job', name: id, query: { namespace }, unhealthy: Boolean(overview.data) && isUnhealthy(overview.data) }),
    summary,
    ['service', 'system'].includes(spec.data.Type) && deploymentPanel(page, deployments),
    !launchesOthers && panel('Allocations', allocations, () => allocationTable(page, allocations, 'Job')),
    !launchesOthers && panel('Events', allocations, rows => eventTable(page, allocations, rows.slice(0, MAX_EVENT_SOURCES).flatMap(eventsOf), {
      Allocation: event => link(address.allocation(event.allocation), h('code', short(event.allocation))),
    })),
  ];
}

function nextReschedule(evaluations) {
  const waiting = (evaluations.data ?? []).filter(e => e.Status === 'pending' && e.TriggeredBy === 'alloc-failure' && new Date(e.WaitUntil) > 0);
  return waiting.map(e => e.WaitUntil).sort((a, b) => new Date(a) - new Date(b))[0];
}

function schedule({ Spec, Specs, TimeZone, ProhibitOverlap }) {
  const crons = [Spec, ...(Specs ?? [])].filter(Boolean);
  return [crons.map((cron, i) => [i > 0 && ', ', h('code', cron)]), ` (${TimeZone || 'UTC'})`, ProhibitOverlap && ', one at a time'];
}

function describe(job, overview, reschedule) {
  // A job's author chooses these links, so only the web's own schemes become one.
  const links = (job.UI?.Links ?? []).map(({ Label, Url }) =>
    h('span.chip', /^https?:\/\//i.test(Url) ? h('a', { href: Url, title: Url, rel: 'noreferrer' }, Label) : `${Label}: ${Url}`));
  return [
    job.UI?.Description && h('p.lines', job.UI.Description),
    facts({
      Status: overview ? [conditionBadges(overview), ' ', reasonsOf(overview)] : '…',
      Allocations: overview && allocationTally(overview),
      Type: job.Type,
      Version: [job.Version, ' · ', link(to(path`job-versions/${job.ID}@${job.Namespace}`), 'Versions')],
      Submitted: when(job.SubmitTime),
      Groups: chips(job.TaskGroups.map(group => `${group.Name} ×${group.Count}`)),
      Schedule: job.Periodic && schedule(job.Periodic),
      'Next launch': overview?.NextLaunch && when(overview.NextLaunch),
      'Next reschedule': reschedule && when(reschedule),
      Parent: job.ParentID && link(address.job(job.ParentID, job.Namespace), job.ParentID),
      Children: overview?.Launches && link(to('jobs', { parent: job.ID, namespace: job.Namespace }), 'Its launches'),
      Links: links.length > 0 && h('span.chips', links),
    }),
  ];
}
