// A service that jobs register with the scheduler. Its checks' results are known only to each allocation's client.

import { action } from '../action.js';
import { call, inNamespace, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { contents, notice, panel } from '../panel.js';
import { filterBox, matching, table } from '../table.js';
import { badge, chips, heading } from '../widgets.js';
import { checkList, hostPort, statusOf } from './checks.js';

const SHEET = 10; // rows, each of which asks a client
const STATUSES = { success: 'passing', failure: 'critical' };

export function jobService(page, name, namespace) {
  const feed = page.watch({ api: 'nomad', path: path`/v1/service/${name}`, query: { namespace }, needs: [inNamespace('read-job', namespace)] });
  const columns = {
    Address: row => h('code', hostPort(row.Address, row.Port)),
    Health: row => health(checksOf(page, row)),
    Job: row => link(address.job(row.JobID, namespace), row.JobID),
    Allocation: row => link(address.allocation(row.AllocID), h('code', short(row.AllocID))),
    Client: row => link(address.client(row.NodeID), h('code', short(row.NodeID))),
    Tags: row => chips(row.Tags),
    Checks: row => results(checksOf(page, row)),
  };
  const none = 'No instance of this service is registered.';
  // The table's own filter would draw every row, and so ask every client.
  const show = all => table(page, {
    name: 'instances', feed, columns, size: SHEET, unfiltered: true, none: all.length ? 'No instance matches the filter.' : none,
    rows: matching(page, all, row => [hostPort(row.Address, row.Port), row.JobID, row.AllocID, row.NodeID, row.Tags ?? []]),
    controls: row => action(page, deletion(page, row)),
  });
  return [
    heading(name, { under: [link(to('services'), 'Services'), ` · namespace ${namespace}`], actions: filterBox(page, 'Filter instances') }),
    panel('Instances', feed, show, none),
  ];
}

// checksOf returns a registration's checks in the catalog's form, or else why they are not known.
function checksOf(page, { AllocID, ServiceName, Namespace }) {
  const feed = page.watch({ api: 'nomad', path: path`/v1/client/allocation/${AllocID}/checks`, query: { namespace: Namespace }, every: 5000 });
  if (feed.failure) return { reason: feed.failure.message.split('\n')[0] };
  if (!feed.data) return { reason: feed.loaded ? 'Its client does not run that allocation.' : 'Loading…' };
  const own = Object.values(feed.data).filter(check => check.Service === ServiceName);
  return { checks: own.map(({ Check, Status, Output }) => ({ CheckID: Check, Status: STATUSES[Status] ?? 'unknown', Output })) };
}

function health({ checks }) {
  if (!checks) return badge('unknown');
  return checks.length ? badge(statusOf(checks)) : badge('unchecked', 'not checked');
}

const results = ({ checks, reason }) => (checks ? checkList(checks) : h('span.quiet', reason));

function deletion(page, { ID, ServiceName, Namespace, AllocID, Address, Port }) {
  const at = hostPort(Address, Port);
  const body = () => {
    const allocation = page.watch({ api: 'nomad', path: path`/v1/allocation/${AllocID}`, query: { namespace: Namespace } });
    const state = ({ ClientStatus }) => (ClientStatus === 'running'
      ? notice('warn', h('strong', 'Its allocation was still running when its client last reported,'), ' so this may not be stale.')
      : h('p', 'Its allocation is ', badge(ClientStatus), '.'));
    return h('div.stack',
      h('p', `Those who look up ${ServiceName} will no longer be given `, h('code', at), '. The allocation ', h('code', short(AllocID)), ' is left as it is.'),
      contents(allocation, state, 'Its allocation no longer exists.'));
  };
  const run = async () => {
    await call({ api: 'nomad', method: 'DELETE', path: path`/v1/service/${ServiceName}/${ID}`, query: { namespace: Namespace } });
    return `Deleted the registration at ${at}.`;
  };
  return {
    label: 'Delete', name: `Delete the registration at ${at}`, title: `Delete the registration at ${at}?`, tone: 'danger', body, run,
    api: 'nomad', needs: [[inNamespace('submit-job', Namespace), inNamespace('delete-service-registration', Namespace)]],
  };
}
