// Services: the catalog's, and those that jobs register with the scheduler.

import { all, has, on, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { panel } from '../panel.js';
import { by, filterBox, table } from '../table.js';
import { badge, chips, heading, tally } from '../widgets.js';
import { callers } from './intentions.js';

export const routes = [
  ['services', services],
  ['services/(.+)', service, 'consul'],
  ['job-services/(.+)@(.+)', jobService, 'nomad'],
];

export const CATALOG_NEEDS = [all('service:read'), all('node:read')];

const SEVERITY = ['passing', 'unknown', 'warning', 'critical'];
export const severity = status => SEVERITY.indexOf(status);

// worst is the status of a row with counts of instances. With none visible, it is unknown.
export const worst = row => (row.Critical ? 'critical' : row.Warning ? 'warning' : row.Passing ? 'passing' : 'unknown');

export const instanceTally = (row, otherwise) => tally({ critical: row.Critical, warning: row.Warning, passing: row.Passing }, otherwise);

export const statusOf = checks => SEVERITY[Math.max(0, ...checks.map(check => severity(check.Status)))];

export const hostPort = (host, port) => (port ? `${host.includes(':') ? `[${host}]` : host}:${port}` : host);

export const watchServices = page =>
  page.watch({ api: 'consul', path: '/v1/muster/catalog/services', needs: CATALOG_NEEDS, shape: rows => rows.sort(by(row => severity(worst(row)))) });

function services(page) {
  return [heading('Services', { actions: filterBox(page, 'Filter services') }), has('consul') && catalog(page), has('nomad') && ofJobs(page)];
}

function catalog(page) {
  const feed = watchServices(page);
  const columns = {
    Service: row => [link(address.service(row.Name), row.Name), row.Proxy && h('span.quiet', ' proxy')],
    Instances: row => instanceTally(row, 'on hidden nodes'),
    Tags: row => chips(row.Tags),
  };
  const text = row => [row.Name, worst(row), row.Tags ?? []];
  return panel('In the catalog', feed, () => table(page, { name: 'services', feed, columns, text, none: 'No service is registered.' }));
}

function ofJobs(page) {
  const shape = spaces => spaces.flatMap(({ Namespace, Services }) => Services.map(service => ({ Namespace, ...service })));
  const feed = page.watch({ api: 'nomad', path: '/v1/services', query: { namespace: '*' }, needs: [all('nomad.namespace:read-job')], shape });
  const columns = {
    Service: row => link(address.jobService(row.ServiceName, row.Namespace), row.ServiceName),
    Namespace: row => row.Namespace,
    Tags: row => chips(row.Tags),
  };
  const text = row => [row.ServiceName, row.Namespace, row.Tags ?? []];
  return panel('Registered with the scheduler', feed, () =>
    table(page, { name: "jobs' services", feed, columns, text, none: 'No job has a service with provider = "nomad".' }));
}

function service(page, name) {
  const shape = rows => rows.map(row => ({ ...row, status: statusOf(row.Checks) })).sort(by(row => severity(row.status)));
  const feed = page.watch({ api: 'consul', path: path`/v1/health/service/${name}`, needs: [on('service:read', name), all('node:read')], shape });
  const where = ({ Node, Service }) => hostPort(Service.Address || Node.Address, Service.Port);
  const columns = {
    Instance: row => [row.Service.ID, row.Service.Kind && h('span.quiet', ' ' + row.Service.Kind)],
    Health: row => badge(row.status),
    Node: row => link(address.node(row.Node.Node), row.Node.Node),
    Address: row => h('code', where(row)),
    Tags: row => chips(row.Service.Tags),
    Checks: row => checkList(row.Checks),
  };
  const text = row => [row.Service.ID, row.status, row.Node.Node, where(row), row.Service.Tags ?? []];
  return [
    heading(name, { under: link(to('services'), 'Services'), actions: filterBox(page, 'Filter instances') }),
    panel('Instances', feed, () =>
      table(page, { name: 'instances', feed, columns, text, size: 25, none: 'No instance of this service is registered.' })),
    callers(page, name, feed.data?.some(row => row.Service.Kind?.endsWith('-gateway'))),
  ];
}

// checkList shows what failing checks say, and folds the others away.
export function checkList(checks) {
  if (!checks.length) return h('span.quiet', 'none');
  const item = check => h('li', badge(check.Status), ' ', check.Name || check.CheckID, check.Output && h('pre.output', check.Output));
  const [passing, failing] = [true, false].map(passes => checks.filter(check => (check.Status === 'passing') === passes));
  return [h('ul.plain', failing.map(item)), passing.length > 0 && h('details', h('summary', `${passing.length} passing`), h('ul.plain', passing.map(item)))];
}

function jobService(page, name, namespace) {
  const feed = page.watch({ api: 'nomad', path: path`/v1/service/${name}`, query: { namespace }, needs: [on('nomad.namespace:read-job', namespace)] });
  const columns = {
    Address: row => h('code', hostPort(row.Address, row.Port)),
    Job: row => link(address.job(row.JobID, namespace), row.JobID),
    Allocation: row => link(address.allocation(row.AllocID), h('code', short(row.AllocID))),
    Client: row => link(address.client(row.NodeID), h('code', short(row.NodeID))),
    Tags: row => chips(row.Tags),
  };
  const none = 'No instance of this service is registered.';
  return [
    heading(name, { under: [link(to('services'), 'Services'), ` · namespace ${namespace}`] }),
    panel('Instances', feed, () => table(page, { name: 'instances', feed, columns, none }), none),
  ];
}
