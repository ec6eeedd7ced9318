// Services: the catalog's, and the list of those that jobs register with the scheduler.

import { all, has, on, path } from '../api.js';
import { h } from '../dom.js';
import { find, whileTyping } from '../find.js';
import { address, link, to } from '../links.js';
import { notice, panel } from '../panel.js';
import { by, filterBox, matching, table } from '../table.js';
import { why } from '../why.js';
import { chips, count, heading, number, tally } from '../widgets.js';
import { routing } from './chain.js';
import { checkList, healthOf, hostPort, severity, statusOf } from './checks.js';
import { callers } from './intentions.js';
import { jobService } from './jobservice.js';

export { checkList, hostPort, outputOf, severity, statusOf } from './checks.js';

export const routes = [
  ['services', services],
  ['services/(.+)', service, 'consul'],
  ['job-services/(.+)@(.+)', jobService, 'nomad'],
];

export const CATALOG_NEEDS = [all('service:read'), all('node:read')];

const MAX_FOUND = 1000; // the most that the agent's search names
const MAX_TAGS = 16; // in a service's summary

// worst is the status of a row with counts of instances. With none visible, it is unknown.
export const worst = row => (row.Critical ? 'critical' : row.Warning ? 'warning' : row.Passing ? 'passing' : 'unknown');

export const instanceTally = (row, otherwise) => tally({ critical: row.Critical, warning: row.Warning, passing: row.Passing }, otherwise);

export const watchServices = page =>
  page.watch({ api: 'consul', path: '/v1/muster/catalog/services', needs: CATALOG_NEEDS, shape: rows => rows.sort(by(row => severity(worst(row)))) });

function services(page) {
  return [heading('Services', { actions: filterBox(page, 'Filter services') }), has('consul') && catalog(page), has('nomad') && ofJobs(page)];
}

// A summary has no instance's ID and only the first tags, so the filter also asks the agent's search.
function catalog(page) {
  const feed = watchServices(page);
  const found = whileTyping(page, q => find(page, { q, kind: 'services', limit: MAX_FOUND }));
  const { count: total = 0, rows: results = [] } = found?.groups.get('services') ?? {};
  const matched = new Map(results.map(row => [row.Name, row.Matched]));
  const unseen = row => matched.get(row.Name) && !row.Tags?.includes(matched.get(row.Name));
  const columns = {
    Service: row => [link(address.service(row.Name), row.Name), row.Proxy && h('span.quiet', ' proxy'), unseen(row) && h('p.quiet', 'has ', h('mark', matched.get(row.Name)))],
    Instances: row => instanceTally(row, 'on hidden nodes'),
    Tags: row => [chips(row.Tags), row.Tags?.length >= MAX_TAGS && h('p.quiet', `These are its first ${MAX_TAGS}.`)],
  };
  const show = all => {
    const shown = new Set(matching(page, all, row => [row.Name, row.Proxy && 'proxy', instanceTally(row, 'on hidden nodes'), row.Tags ?? []]));
    const rows = all.filter(row => shown.has(row) || matched.has(row.Name));
    const failure = found?.feeds[0].failure;
    const isSearching = page.params.q?.trim() && (!found || found.stale);
    return [
      failure && notice('warn', "Instances' IDs and further tags were not searched: ", failure.message),
      total > results.length && h('p.quiet', `${number(total)} services match, and some may be left out: add a word.`),
      rows.length || !all.length
        ? table(page, { name: 'services', feed, rows, columns, unfiltered: true, none: 'No service is registered.' })
        : h('p.empty', isSearching ? 'Searching…' : `None of the ${count(all.length, 'service')} matches the filter.`),
    ];
  };
  return panel('In the catalog', feed, show);
}

function ofJobs(page) {
  const shape = spaces => spaces.flatMap(({ Namespace, Services }) => Services.map(service => ({ Namespace, ...service })));
  const feed = page.watch({ api: 'nomad', path: '/v1/services', query: { namespace: '*' }, needs: [all('nomad.namespace:read-job')], shape });
  const columns = {
    Service: row => link(address.jobService(row.ServiceName, row.Namespace), row.ServiceName),
    Namespace: row => h('span.name', row.Namespace),
    Tags: row => chips(row.Tags),
  };
  return panel('Registered with the scheduler', feed, () =>
    table(page, { name: "jobs' services", feed, columns, none: 'No job has a service with provider = "nomad".' }));
}

function service(page, name) {
  const shape = rows => rows.map(row => ({ ...row, status: statusOf(row.Checks) })).sort(by(row => severity(row.status)));
  const feed = page.watch({ api: 'consul', path: path`/v1/health/service/${name}`, needs: [on('service:read', name), all('node:read')], shape });
  const columns = {
    Instance: ({ Service }) => [h('span.name', Service.ID), Service.Kind && h('span.quiet', ' ' + Service.Kind), Service.Tags?.length > 0 && h('p', chips(Service.Tags))],
    'Node and address': ({ Node, Service }) => [link(address.node(Node.Node), Node.Node), h('br'), h('code', hostPort(Service.Address || Node.Address, Service.Port))],
    Health: row => healthOf(row.Checks),
    Checks: row => checkList(row.Checks),
  };
  const unhealthy = feed.data?.[0]?.status !== 'passing'; // the worst comes first
  return [
    heading(name, { under: link(to('services'), 'Services'), actions: filterBox(page, 'Filter instances') }),
    feed.loaded && why(page, { api: 'consul', kind: 'service', name, unhealthy }),
    panel('Instances', feed, () => table(page, { name: 'instances', feed, columns, size: 25, none: 'No instance of this service is registered.' })),
    routing(page, name),
    callers(page, name, feed.data?.some(row => row.Service.Kind?.endsWith('-gateway'))),
  ];
}
