// The list of jobs, and that of one job's launches.

import { toolbar } from '../action.js';
import { all, inNamespace, Scope } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { panel } from '../panel.js';
import { by, filterBox, table } from '../table.js';
import { heading, when } from '../widgets.js';
import { routes as editorRoutes } from './job-editor.js';
import { allocationTally, conditionBadges, reasonsOf, urgency } from './job-health.js';
import { routes as versionRoutes } from './job-versions.js';
import { job } from './job.js';

export const routes = [
  ['jobs', jobs, 'nomad'],
  ['jobs/(.+?)(?:@([^@]+))?', job, 'nomad'],
  ...editorRoutes,
  ...versionRoutes,
];

const CAPABILITIES = ['list-jobs', 'read-job'];
const NO_LIST = 'The leader runs an older release, which does not serve this list.';

const watch = (page, query, needs, shape) =>
  page.watch({ api: 'nomad', path: '/v1/muster/jobs', query, needs, revealsMore: 'ACLs may hide some jobs, or their health.', every: 2000, shape });

export const watchJobs = page =>
  watch(page, { namespace: '*' }, CAPABILITIES.map(capability => all('nomad.namespace:' + capability)), rows => rows.sort(by(urgency)));

const columns = {
  Job: job => link(address.job(job.ID, job.Namespace), job.ID),
  Namespace: job => h('span.name', job.Namespace),
  Type: job => job.Type + (job.Periodic ? ', periodic' : '') + (job.Parameterized ? ', parameterized' : ''),
  Status: job => [conditionBadges(job), reasonsOf(job) && h('p.quiet', reasonsOf(job))],
  Allocations: allocationTally,
  Submitted: job => when(job.SubmitTime),
};

function jobs(page) {
  if (page.params.parent) return launches(page, page.params.parent, page.params.namespace ?? 'default');
  const feed = watchJobs(page);
  const somewhere = capability => ({ Permission: 'nomad.namespace:' + capability, Scope: Scope.Somewhere });
  return [
    heading('Jobs', { actions: filterBox(page, 'Filter jobs') }),
    toolbar(page, { label: 'Run a job', tone: 'primary', href: to('new-job'), api: 'nomad', needs: [['submit-job', 'plan-job'].map(somewhere)] }),
    panel('In all namespaces', feed, () => table(page, { name: 'jobs', feed, columns, text: job => job.Status, none: 'No job has been submitted.' }), NO_LIST),
  ];
}

function launches(page, parent, namespace) {
  const needs = CAPABILITIES.map(capability => inNamespace(capability, namespace));
  const feed = watch(page, { namespace, parent }, needs, rows => rows.sort(by(job => job.SubmitTime)));
  const { Job, Status, Allocations, Submitted } = columns;
  return [
    heading(`Launches of ${parent}`, {
      under: [link(to('jobs'), 'Jobs'), ' · ', link(address.job(parent, namespace), parent), ` · namespace ${namespace}`], actions: filterBox(page, 'Filter launches'),
    }),
    panel('Launches', feed, () =>
      table(page, { name: 'launches', feed, columns: { Job, Status, Allocations, Submitted }, none: 'It has no launch, or none that has not been collected.' }), NO_LIST),
  ];
}
