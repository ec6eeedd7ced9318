// The health of the whole cluster.

import { all, either, has } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { box, contents, panel } from '../panel.js';
import { by, table } from '../table.js';
import { badge, bar, count, heading, number, tally, toneOf, withCode } from '../widgets.js';
import { watchClients } from './clients.js';
import { denialTable, watchDenials } from './denials.js';
import { conditionOf } from './job-health.js';
import { watchJobs } from './jobs.js';
import { watchNodes } from './nodes.js';
import { CATALOG_NEEDS, outputOf, severity, watchServices, worst } from './services.js';

export const routes = [['', overview]];

function overview(page) {
  return [
    heading('Overview'),
    h('div.tiles',
      has('consul') && tile('Services', 'services', watchServices(page), worst),
      has('consul') && tile('Nodes', 'nodes', watchNodes(page), node => node.Status),
      has('nomad') && tile('Jobs', 'jobs', watchJobs(page), conditionOf),
      has('nomad') && tile('Scheduler clients', 'nodes', watchClients(page), client => client.Status)),
    servers(page),
    has('consul') && failing(page),
    latestDenials(page),
    doctor(page),
  ];
}

function tile(title, where, feed, statusOf) {
  const show = rows => {
    const counts = {};
    for (const status of rows.map(statusOf)) counts[status] = (counts[status] ?? 0) + 1;
    const parts = { good: 0, warn: 0, bad: 0, plain: 0 };
    for (const [status, n] of Object.entries(counts)) parts[toneOf(status)] += n;
    return [h('p.figure', number(rows.length)), bar(parts, rows.length), tally(counts, feed.partial ? 'none visible' : 'none yet')];
  };
  return h('section.panel', { 'aria-label': title }, h('h2', link(to(where), title)), contents(feed, show).reverse());
}

const tolerance = n => (n ? ` The cluster can lose ${count(n, 'server')} and keep working.` : ' The cluster cannot lose a server and keep working.');

function servers(page) {
  const leader = page.watch({ path: '/v1/status/leader', every: 3000 });
  const needs = [{ Permission: either() === 'nomad' ? 'nomad.operator:read' : 'operator:read' }];
  const health = page.watch({ path: '/v1/operator/autopilot/health', accept: [429], needs, every: 3000 });
  const columns = {
    Server: server => server.Name,
    Health: server => badge(server.Healthy ? 'healthy' : 'unhealthy'),
    Role: server => (server.Leader ? 'leader' : server.Voter ? 'voter' : 'not a voter'),
    Address: server => server.Address,
    'API version': server => server.Version,
  };
  return box('Servers',
    contents(leader, at => h('p', at ? ['The leader is at ', h('code', at), '.'] : [badge('critical', 'no leader'), ' Nothing can be written.'],
      health.data && tolerance(health.data.FailureTolerance))),
    contents(health, ({ Servers }) => table(page, { name: 'servers', feed: health, rows: Servers, columns, none: 'No servers.' })));
}

function failing(page) {
  const shape = checks => checks.sort(by(check => severity(check.Status)));
  const feed = page.watch({ api: 'consul', path: '/v1/health/state/any', query: { filter: 'Status != "passing"' }, needs: CATALOG_NEEDS, shape });
  const columns = {
    Status: check => badge(check.Status),
    Check: check => check.Name || check.CheckID,
    Service: check => (check.ServiceName ? link(address.service(check.ServiceName), check.ServiceName) : '—'),
    Node: check => link(address.node(check.Node), check.Node),
    Output: check => outputOf(check) && h('pre.output', outputOf(check)),
  };
  return panel('Failing checks', feed, () => table(page, { name: 'checks', feed, columns, size: 8, none: 'Every check passes.' }));
}

function latestDenials(page) {
  const feed = watchDenials(page, { limit: 5 });
  return panel('Latest denials', feed, rows => [denialTable(page, feed), rows.length > 0 && h('p', link(to('denials'), 'All denials'))]);
}

function doctor(page) {
  const feed = page.watch({ path: '/v1/muster/doctor', needs: [all('acl:read')], every: 60000 });
  const item = (tone, word) => finding =>
    h('li', badge(tone, word), ' ', finding.Problem, finding.Agents && h('span.quiet', ` On ${finding.Agents.slice(0, 5).join(', ')}${finding.Agents.length > 5 ? '…' : '.'}`),
      finding.Decision && [' ', link(address.decision(finding.Decision), 'See the decision')], finding.Remedy && h('p.quiet.lines', withCode(finding.Remedy)));
  return panel('Doctor', feed, ({ Findings, Unchecked, Notes, Examined }) => [
    !Findings?.length && h('p', `No faults found on ${count(Examined.length, 'agent')}.`),
    h('ul.plain', Findings?.map(item('warning', 'fault')), Unchecked?.map(item('unknown', 'unchecked')), Notes?.map(item('note', 'note'))),
  ]);
}
