// Jobs, with their deployments, allocations and events.

import { all, call, on, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { box, caveats, contents, notice, outcome, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { badge, bar, button, count, facts, heading, tally, when } from '../widgets.js';
import { allocationTable, eventsOf, eventTable, newestFirst } from './allocation.js';

export const routes = [
  ['jobs', jobs, 'nomad'],
  ['jobs/(.+?)(?:@([^@]+))?', job, 'nomad'],
];

export const watchJobs = page =>
  page.watch({ api: 'nomad', path: '/v1/jobs', query: { namespace: '*' }, needs: [all('nomad.namespace:list-jobs')] });

const status = job => (job.Stop ? badge('stopped') : badge(job.Status));

function allocationTally({ JobSummary }) {
  const sum = field => Object.values(JobSummary?.Summary ?? {}).reduce((n, group) => n + group[field], 0);
  return tally({ running: sum('Running'), pending: sum('Starting') + sum('Queued'), failed: sum('Failed'), lost: sum('Lost'), unknown: sum('Unknown'), complete: sum('Complete') });
}

function jobs(page) {
  const feed = watchJobs(page);
  const columns = {
    Job: job => link(address.job(job.ID, job.Namespace), job.ID),
    Namespace: job => job.Namespace,
    Type: job => job.Type + (job.Periodic ? ', periodic' : job.ParameterizedJob ? ', parameterized' : ''),
    Status: status,
    Allocations: allocationTally,
    Submitted: job => when(job.SubmitTime),
  };
  const text = job => [job.ID, job.Namespace, job.Type, job.Status];
  return [
    heading('Jobs', { actions: filterBox(page, 'Filter jobs') }),
    panel('In all namespaces', feed, () =>
      table(page, { name: 'jobs', feed, columns, text, none: 'No job has been submitted. "muster job run FILE" submits one.' })),
  ];
}

function job(page, id, namespace = 'default') {
  const watch = (part, shape) =>
    page.watch({ api: 'nomad', path: path`/v1/job/${id}` + part, query: { namespace }, needs: [on('nomad.namespace:read-job', namespace)], shape });
  const top = heading(id, { under: [link(to('jobs'), 'Jobs'), ` · namespace ${namespace}`], actions: filterBox(page, 'Filter allocations') });
  const [deployment, allocations, spec] = [watch('/deployment'), watch('/allocations', newestFirst), watch('')];
  const summary = panel('Job', spec, job => [describe(job), placement(watch('/evaluations'))], 'There is no such job.');
  if (!spec.data) return [top, summary];
  return [
    top,
    summary,
    box('Deployment', contents(deployment, d => progress(page, d, deployment), 'This job has had no deployment.'), outcome(page.task('deployment'))),
    panel('Allocations', allocations, () => allocationTable(page, allocations, 'Job')),
    panel('Events', allocations, rows => eventTable(page, allocations, rows.slice(0, 200).flatMap(eventsOf), {
      Allocation: event => link(address.allocation(event.allocation), h('code', short(event.allocation))),
    })),
  ];
}

function describe(job) {
  // A job's author chooses these links, so only the web's own schemes become one.
  const links = (job.UI?.Links ?? []).map(({ Label, Url }) =>
    h('span.chip', /^https?:\/\//i.test(Url) ? h('a', { href: Url, title: Url, rel: 'noreferrer' }, Label) : `${Label}: ${Url}`));
  return [
    job.UI?.Description && h('p.lines', job.UI.Description),
    facts({
      Status: status(job),
      Type: job.Type,
      Version: job.Version,
      Submitted: when(job.SubmitTime),
      Groups: job.TaskGroups.map(group => `${group.Name} ×${group.Count}`).join(', '),
      Parent: job.ParentID && link(address.job(job.ParentID, job.Namespace), job.ParentID),
      Children: (job.Periodic || job.ParameterizedJob) && link(to('jobs', { q: job.ID + '/' }), 'Its launches'),
      Links: links.length > 0 && h('span.chips', links),
    }),
  ];
}

// placement says why allocations wait for room, for as long as an evaluation is blocked.
function placement(feed) {
  const evaluations = (feed.data ?? []).toSorted((a, b) => b.CreateIndex - a.CreateIndex);
  const failed = evaluations.some(e => e.Status === 'blocked') && evaluations.find(e => Object.keys(e.FailedTGAllocs ?? {}).length)?.FailedTGAllocs;
  const reasons = metric => [
    metric.NodesEvaluated === 0 && 'No client is eligible in its datacenters and pool.',
    ...Object.entries(metric.ConstraintFiltered ?? {}).map(([what, n]) => `${count(n, 'client')} ruled out by: ${what}.`),
    ...Object.entries(metric.DimensionExhausted ?? {}).map(([what, n]) => `${count(n, 'client')} short of: ${what}.`),
  ];
  return [caveats(feed), Object.entries(failed || {}).map(([group, metric]) =>
    notice('warn', h('strong', `${count(metric.CoalescedFailures + 1, 'allocation')} of ${group} cannot be placed.`), ' ', reasons(metric).filter(Boolean).join(' ')))];
}

function progress(page, deployment, feed) {
  const groups = Object.entries(deployment.TaskGroups ?? {}).map(([Name, group]) => ({ Name, ...group }));
  const awaitsPromotion = group => group.DesiredCanaries > 0 && !group.Promoted;
  const active = ['running', 'paused'].includes(deployment.Status);
  const columns = {
    Group: group => group.Name,
    Progress: ({ HealthyAllocs: good, UnhealthyAllocs: bad, PlacedAllocs: placed, DesiredTotal: total }) =>
      h('div.meter', bar({ good, bad, warn: Math.max(placed - good - bad, 0) }, Math.max(total, placed)), h('span', `${good} of ${total} healthy`)),
    Placed: group => group.PlacedAllocs,
    Unhealthy: group => group.UnhealthyAllocs,
    Canaries: group => (group.DesiredCanaries ? `${group.PlacedCanaries?.length ?? 0} of ${group.DesiredCanaries}, ${group.Promoted ? 'promoted' : 'not promoted'}` : '—'),
  };
  const act = (verb, question, done) => () => confirm(question) && page.task('deployment').run(async () => {
    await call({ api: 'nomad', method: 'PUT', path: path`/v1/deployment/${verb}/${deployment.ID}`, query: { namespace: deployment.Namespace }, body: { DeploymentID: deployment.ID, All: true } });
    return done;
  });
  return [
    h('p', badge(deployment.Status), ` Version ${deployment.JobVersion}: ${deployment.StatusDescription}`),
    table(page, { name: 'groups', feed, rows: groups, columns, none: 'It has no groups.' }),
    active && h('div.actions',
      groups.some(awaitsPromotion) && button('Promote the canaries', act('promote', `Roll version ${deployment.JobVersion} out to all allocations?`, 'Promoted.'), { class: 'primary' }),
      button('Fail the deployment', act('fail', `Stop the rollout of version ${deployment.JobVersion}?`, 'Marked as failed.'), { class: 'danger' })),
  ];
}
