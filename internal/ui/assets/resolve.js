// Leads an address that has a short ID, or another way of naming something, to that thing's own page.

import { has, queryOf } from './api.js';
import { h } from './dom.js';
import { find, KINDS } from './find.js';
import { address, link } from './links.js';
import { resultList } from './pages/search.js';
import { box, caveats } from './panel.js';
import { watchDatacenters } from './shell.js';
import { heading, number } from './widgets.js';

const MIN_PREFIX = 4; // as the agent's search has it
const MAX_CANDIDATES = 50;

const SHORT_ID = /^(allocations|clients|tokens)\/([\da-f][\da-f-]{0,34})(\/.*)?$/i;
const OF_A_JOB = /^(deployments|evaluations)\/([\da-f-]+)$/i;
const POLICY_ID = /^policies\/consul\/([\da-f]{8}-[\da-f-]{27})$/;

// resolve returns what to show instead of the address's own view, or null.
export function resolve(page) {
  return namedDatacenter(page) ?? shortID(page) ?? partOfJob(page) ?? policyID(page);
}

// replace leaves no entry in the history, so that Back does not return here and go forward again.
export function replace(page, href) {
  if (!page.leaving) location.replace(href);
  page.leaving = true;
  return loading();
}

const loading = () => h('p.quiet', { 'aria-busy': 'true' }, 'Loading…');

// Consul's UI always names the datacenter. The console names only another than the agent's own, since the scheduler is not shown there.
function namedDatacenter(page) {
  const { datacenter, ...params } = page.params;
  if (!datacenter || !has('consul')) return null;
  const names = watchDatacenters(page);
  if (!names.loaded && !names.failure) return loading();
  return replace(page, '#/' + page.path + queryOf({ ...params, dc: datacenter === names.data?.[0] ? '' : datacenter }));
}

function shortID(page) {
  const [, kind, id, rest = ''] = page.path.match(SHORT_ID) ?? [];
  return choose(page, kind, id, row => `#/${kind}/${row.ID}${rest}${queryOf(page.params)}`);
}

function partOfJob(page) {
  const [, kind, id] = page.path.match(OF_A_JOB) ?? [];
  return choose(page, kind, id, KINDS[kind]?.href);
}

// Consul's UI names a policy by its ID, and the console by its name.
function policyID(page) {
  const [, id] = page.path.match(POLICY_ID) ?? [];
  if (!id || page.state.isPolicyName) return null;
  const { answered, rows } = withPrefix(page, 'policies', id, ['consul']);
  if (!answered) return loading();
  if (rows.length && rows[0].Name !== id) return replace(page, address.policy('consul', rows[0].Name));
  page.state.isPolicyName = true;
  return null;
}

function withPrefix(page, kind, prefix, apis) {
  const found = find(page, { q: prefix, kind, apis, limit: MAX_CANDIDATES });
  const rows = found.groups.get(kind)?.rows.filter(row => row.ID?.toLowerCase().startsWith(prefix.toLowerCase())) ?? [];
  return { ...found, rows };
}

function choose(page, kind, prefix, href) {
  if (!Object.keys(KINDS[kind]?.needs ?? {}).some(has)) return null;
  const { title } = KINDS[kind];
  const show = (...content) => [heading(prefix, { under: title }), box(title, content)];
  if (prefix.length < MIN_PREFIX) return show(h('p', `A short ID needs at least ${MIN_PREFIX} characters.`));
  const { answered, rows, feeds } = withPrefix(page, kind, prefix);
  if (!answered) return loading();
  if (rows.length === 1) return replace(page, href(rows[0]));
  if (!rows.length) {
    const sawAll = feeds.every(feed => feed.loaded && !feed.partial);
    return show(h('p', sawAll ? 'None has an ID that starts so. ' : 'None that could be seen has an ID that starts so. ', link(address.search(prefix), 'Search everything')), feeds.map(caveats));
  }
  const many = `${rows.length < MAX_CANDIDATES ? '' : 'At least '}${number(rows.length)} have an ID that starts so.`;
  return show(h('p', many), resultList(kind, rows.map(row => ({ ...row, Matched: row.ID })), href), feeds.map(caveats));
}
