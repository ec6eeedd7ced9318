// The catalog's nodes. clients.js has the scheduler's.

import { all, has, on, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { empty, panel } from '../panel.js';
import { by, filterBox, table } from '../table.js';
import { why } from '../why.js';
import { badge, chips, facts, heading } from '../widgets.js';
import { checkList, healthOf, hostPort, severity } from './checks.js';
import { clientList } from './clients.js';
import { CATALOG_NEEDS, instanceTally } from './services.js';

export const routes = [
  ['nodes', nodes],
  ['clients', nodes],
  ['nodes/(.+)', node, 'consul'],
];

export const watchNodes = page =>
  page.watch({ api: 'consul', path: '/v1/muster/catalog/nodes', needs: CATALOG_NEEDS, shape: rows => rows.sort(by(row => severity(row.Status))) });

function nodes(page) {
  return [heading('Nodes', { actions: filterBox(page, 'Filter nodes') }), has('nomad') && clientList(page), has('consul') && catalog(page)];
}

function catalog(page) {
  const feed = watchNodes(page);
  const columns = {
    Node: row => link(address.node(row.Name), row.Name),
    Health: row => badge(row.Status),
    Address: row => h('code', row.Address),
    Instances: row => instanceTally(row, feed.partial ? 'none visible' : 'none'),
  };
  return panel('In the catalog', feed, () => table(page, { name: 'nodes', feed, columns, none: 'No node is registered.' }));
}

function node(page, name) {
  const needs = [on('node:read', name), all('service:read')];
  const entry = page.watch({ api: 'consul', path: path`/v1/catalog/node-services/${name}`, needs, shape: entry => (entry.Node ? entry : null) });
  const checks = page.watch({ api: 'consul', path: path`/v1/health/node/${name}`, needs, shape: rows => Map.groupBy(rows, check => check.ServiceID) });
  const checksOf = id => checks.data?.get(id) ?? [];
  const instances = ({ Node, Services }) => {
    const columns = {
      Service: row => link(address.service(row.Service), row.Service),
      'Instance and address': row => [h('span.name', row.ID), h('br'), h('code', hostPort(row.Address || Node.Address, row.Port))],
      Health: row => (checks.loaded ? healthOf([...checksOf(''), ...checksOf(row.ID)]) : badge('unknown')),
      Checks: row => checks.loaded && checkList(checksOf(row.ID)),
    };
    return [
      facts({ Address: h('code', Node.Address), Datacenter: Node.Datacenter, ID: Node.ID && h('code', Node.ID), Metadata: metadata(Node.Meta) }),
      table(page, {
        name: 'instances', feed: entry, rows: Services ?? [], columns,
        text: row => row.Tags ?? [], none: 'No instance runs on this node.',
      }),
    ];
  };
  const unhealthy = checksOf('').some(check => check.Status !== 'passing');
  return [
    heading(name, { under: link(to('nodes'), 'Nodes'), actions: filterBox(page, 'Filter instances') }),
    entry.data && checks.loaded && why(page, { api: 'consul', kind: 'node', name, unhealthy }),
    panel('Instances', entry, instances, 'The catalog has no such node.'),
    panel("The node's own checks", checks, () => (checksOf('').length ? checkList(checksOf('')) : empty(checks, 'It has none.'))),
  ];
}

export function metadata(pairs) {
  const entries = Object.entries(pairs ?? {}).filter(([, value]) => value);
  return entries.length > 0 && chips(entries.map(([key, value]) => `${key}=${value}`));
}
