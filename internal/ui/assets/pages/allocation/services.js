// An allocation's services and their checks.

import { has, inNamespace, path } from '../../api.js';
import { h } from '../../dom.js';
import { address, link } from '../../links.js';
import { box, contents } from '../../panel.js';
import { table } from '../../table.js';
import { badge, chips, when } from '../../widgets.js';
import { groupOf } from './layout.js';
import { isLive, isReported } from './status.js';

const CHECK_TONES = { success: 'passing', failure: 'critical', pending: 'pending' };

export function services(page, a) {
  const group = groupOf(a);
  const declared = [group, ...group.Tasks].flatMap(owner => owner.Services ?? []);
  if (!declared.length || !isLive(a)) return null;
  const watch = where => page.watch({ api: 'nomad', path: where, query: { namespace: a.Namespace }, needs: [inNamespace('read-job', a.Namespace)], every: 3000 });
  const { nomad, consul } = Object.groupBy(declared, service => (service.Provider === 'nomad' ? 'nomad' : 'consul'));
  const checks = () => (isReported(a)
    ? checkTable(page, watch(path`/v1/client/allocation/${a.ID}/checks`))
    : h('p.empty', 'The client is disconnected, so the results of its checks are not known.'));
  return box('Services and checks',
    nomad && registrationTable(page, watch(path`/v1/allocation/${a.ID}/services`)),
    consul && h('p', "In Consul's catalog: ", h('span.chips', [...new Set(consul.map(service => service.Name))].map(catalogLink))),
    nomad?.some(service => service.Checks?.length) && checks());
}

// A name with a variable in it is only known to the client.
const catalogLink = name => h('span.chip', has('consul') && !name.includes('${') ? link(address.service(name), name) : name);

function registrationTable(page, feed) {
  const columns = {
    Service: row => link(address.jobService(row.ServiceName, row.Namespace), row.ServiceName),
    Address: ({ Address, Port }) => h('code', `${Address.includes(':') ? `[${Address}]` : Address}:${Port}`),
    Tags: row => chips(row.Tags),
  };
  return contents(feed, () => table(page, { name: 'services', feed, columns, unfiltered: true, size: 10, none: 'It has no service registered now.' }));
}

function checkTable(page, feed) {
  const columns = {
    Check: check => h('span.name', check.Check),
    Status: check => badge(feed.failure ? 'unknown' : CHECK_TONES[check.Status], feed.failure ? 'unknown' : check.Status),
    Service: check => h('span.name', check.Service),
    Checked: check => check.Status !== 'pending' && when(check.Timestamp * 1e9),
    Output: check => check.Output && h('pre.output', { tabindex: 0 }, check.Output),
  };
  const order = (a, b) => a.Status.localeCompare(b.Status) || a.Check.localeCompare(b.Check); // failures come first
  const show = results =>
    table(page, { name: 'checks', feed, rows: Object.values(results).sort(order), columns, unfiltered: true, size: 10, none: 'No check is running now.' });
  return contents(feed, show, 'The client has no results.');
}
