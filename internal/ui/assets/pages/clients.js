// The scheduler's nodes. Their load comes from the server, and so counts allocations that the token may not see.

import { all, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { box, caveats, contents, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { badge, chips, count, facts, heading, mebibytes, megahertz, meter, number, when } from '../widgets.js';
import { why } from '../why.js';
import { isReported } from './allocation/status.js';
import { allocationTable, newestFirst } from './allocation/tables.js';
import { clientActions } from './client/actions.js';
import { drainProgress } from './client/progress.js';
import { metadata } from './nodes.js';

export const routes = [['clients/(.+)', client, 'nomad']];

const needs = [{ Permission: 'nomad.node:read' }];

export const watchClients = page =>
  page.watch({ api: 'nomad', path: '/v1/nodes', needs, shape: rows => rows.sort((a, b) => a.Name.localeCompare(b.Name)) });

const statusBadge = node =>
  h('span.chips', badge(node.Status), node.Drain || node.DrainStrategy ? badge('draining') : node.SchedulingEligibility === 'ineligible' && badge('ineligible'));

export function clientList(page) {
  const feed = watchClients(page);
  return panel('Scheduler clients', feed, () => {
    const totals = page.watch({ api: 'nomad', path: '/v1/muster/nodes/totals', needs, every: 3000 });
    const load = show => node => (totals.data?.[node.ID] ? show(totals.data[node.ID]) : '…');
    const columns = {
      Client: node => link(address.client(node.ID), node.Name),
      Status: statusBadge,
      Pool: node => h('span.name', `${node.Datacenter} / ${node.NodePool}`),
      Allocations: load(({ Allocated }) => number(Allocated.Allocs)),
      'CPU allocated': load(({ Allocated, Capacity }) => meter(Allocated.CPU, Capacity.CPU, megahertz)),
      'Memory allocated': load(({ Allocated, Capacity }) => meter(Allocated.MemoryMB, Capacity.MemoryMB, mebibytes)),
    };
    const text = node => [node.ID, node.Address];
    return [caveats(totals), table(page, { name: 'clients', feed, columns, text, none: 'No client has registered.' })];
  });
}

function client(page, id) {
  const absent = 'The scheduler has no such client.';
  const allocations = page.watch({
    api: 'nomad', path: path`/v1/node/${id}/allocations`, needs: [...needs, all('nomad.namespace:read-job')], shape: newestFirst,
  });
  const totals = page.watch({ api: 'nomad', path: path`/v1/muster/node/${id}/totals`, needs, every: 2000 });
  const node = page.watch({ api: 'nomad', path: path`/v1/node/${id}`, needs });
  const n = node.data;
  const silent = ['down', 'disconnected'].includes(n?.Status);
  const unhealthy = n && (n.Status !== 'ready' || Boolean(n.DrainStrategy));
  // The list may be a moment older than the node.
  const listed = rows => rows.map(a => (silent && isReported(a) ? { ...a, ClientStatus: 'unknown' } : a));
  return [
    heading(n?.Name ?? short(id), { under: link(to('nodes'), 'Nodes'), actions: filterBox(page, 'Filter allocations') }),
    n && why(page, { api: 'nomad', kind: 'node', name: n.ID, unhealthy }),
    panel('Client', node, () => [describe(n), clientActions(page, n)], absent),
    n && drainProgress(n, allocations, totals),
    h('div.columns',
      panel('Allocated', totals, ({ Allocated, Capacity }) => facts({
        CPU: meter(Allocated.CPU, Capacity.CPU, megahertz),
        Memory: meter(Allocated.MemoryMB, Capacity.MemoryMB, mebibytes),
        Disk: meter(Allocated.DiskMB, Capacity.DiskMB, mebibytes),
        Allocations: number(Allocated.Allocs),
      }), absent),
      box('In use on the host', silent ? h('p.empty', `The client is ${n.Status}, and reports nothing.`) : hostUse(page, id))),
    panel('Allocations', allocations, rows => [hidden(totals.data?.Hidden), h('div', allocationTable(page, allocations, 'Client', listed(rows)))], absent),
    n && box('Events', table(page, {
      name: 'events', feed: node, rows: (n.Events ?? []).toReversed(), unfiltered: true, size: 10, none: 'No events.',
      columns: { Time: event => when(event.Timestamp), Of: event => event.Subsystem, Event: event => event.Message },
    })),
  ];
}

function hidden(n) {
  return n > 0 && h('p', h('strong', `${count(n, 'more allocation')} on this client ${n === 1 ? 'is' : 'are'} hidden.`), ' The figures above include them.');
}

function describe(node) {
  return facts({
    Status: statusBadge(node),
    Address: h('code', node.HTTPAddr),
    Datacenter: node.Datacenter,
    Pool: node.NodePool,
    Drivers: chips(Object.keys(node.Drivers ?? {}).filter(name => node.Drivers[name].Healthy)),
    Metadata: metadata(node.Meta),
  });
}

function hostUse(page, id) {
  const feed = page.watch({ api: 'nomad', path: '/v1/client/stats', query: { node_id: id }, needs, every: 3000 });
  return contents(feed, ({ CPU, Memory, AllocDirStats: disk }) => {
    const busy = CPU?.length ? CPU.reduce((sum, core) => sum + 100 - core.Idle, 0) / CPU.length : null;
    const bytes = n => mebibytes(n / 2 ** 20);
    return facts({
      CPU: busy !== null && meter(busy, 100, null, `${Math.round(busy)}% of ${count(CPU.length, 'core')}`),
      Memory: Memory && meter(Memory.Used, Memory.Total, bytes),
      Disk: disk && meter(disk.Used, disk.Size, bytes),
    });
  }, 'The client reports nothing.');
}
