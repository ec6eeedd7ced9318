// Asks the agent's search, and says where its results lead.

import { all, APIS, has, Scope } from './api.js';
import { address, to } from './links.js';

const TYPING_PAUSE = 150;
const REFRESH = 15000;

const CATALOG = [all('service:read'), all('node:read')];
const READ_JOB = [all('nomad.namespace:read-job')];
const ACL = { consul: [all('acl:read')], nomad: [all('acl:write')] };
const jobOf = row => address.job(row.Parent, row.Namespace);

// Each kind has a title, what it takes to see all of it on each API that has it, and the address of a result.
export const KINDS = {
  services: { title: 'Services', needs: { consul: CATALOG }, href: row => address.service(row.Name) },
  jobs: { title: 'Jobs', needs: { nomad: [all('nomad.namespace:list-jobs')] }, href: row => address.job(row.Name, row.Namespace) },
  'job-services': { title: "Jobs' services", needs: { nomad: READ_JOB }, href: row => address.jobService(row.Name, row.Namespace) },
  nodes: { title: 'Nodes', needs: { consul: [all('node:read')] }, href: row => address.node(row.Name) },
  clients: { title: 'Scheduler clients', needs: { nomad: [all('nomad.node:read')] }, href: row => address.client(row.ID) },
  instances: { title: 'Instances', needs: { consul: CATALOG }, href: row => address.instance(row.Parent, row.Node, row.Name) },
  allocations: { title: 'Allocations', needs: { nomad: READ_JOB }, href: row => address.allocation(row.ID) },
  deployments: { title: 'Deployments', needs: { nomad: READ_JOB }, href: jobOf },
  evaluations: { title: 'Evaluations', needs: { nomad: READ_JOB }, href: jobOf },
  keys: { title: 'Keys', needs: { consul: [all('key:read')] }, href: row => address.key(row.Name) },
  variables: {
    title: 'Variables', needs: { nomad: [{ Permission: 'nomad.variables:list', Name: '*', Scope: Scope.Tree }] },
    href: row => address.variable(row.Name, row.Namespace),
  },
  'host-volumes': { title: 'Host volumes', needs: { nomad: [all('nomad.namespace:host-volume-read')] }, href: row => address.volume('host', row.ID, row.Namespace) },
  'csi-volumes': { title: 'CSI volumes', needs: { nomad: [all('nomad.namespace:csi-list-volume')] }, href: row => address.volume('csi', row.Name, row.Namespace) },
  intentions: { title: 'Intentions', needs: { consul: [all('intention:read')] }, href: row => to('intentions', { q: `${row.ID} ${row.Parent}` }) },
  tokens: { title: 'Tokens', needs: ACL, href: row => address.token(row.ID) },
  roles: { title: 'Roles', needs: ACL, href: row => address.role(row.api, row.ID) },
  policies: { title: 'Policies', needs: ACL, href: row => address.policy(row.api, row.Name) },
};

// withoutSecrets shortens each word that is a UUID, since it may be a token's secret and must stay out of addresses. Its start finds the same rows.
export const withoutSecrets = text => text.replace(/(?<!\S)([\da-f]{8}-[\da-f]{4})-[\da-f-]*(?!\S)/gi, '$1');

// find returns the feed of each API that has the kind, and their results together: a Map from a kind to its count and rows.
export function find(page, { q, kind, limit, apis = APIS }) {
  const asked = kind ? [KINDS[kind]] : Object.values(KINDS);
  const needsOn = api => [...new Map(asked.flatMap(({ needs }) => needs[api] ?? []).map(need => [need.Permission, need])).values()];
  const feeds = apis.filter(api => has(api) && needsOn(api).length > 0).map(api =>
    page.watch({ api, path: '/v1/muster/search', query: { q: withoutSecrets(q), kind, limit }, needs: needsOn(api), every: REFRESH }));
  const groups = new Map();
  for (const feed of feeds) {
    for (const { Kind, Count, Results } of feed.data ?? []) {
      const { count, rows } = groups.get(Kind) ?? { count: 0, rows: [] };
      groups.set(Kind, { count: count + Count, rows: [...rows, ...Results.map(row => ({ ...row, api: feed.request.api }))] });
    }
  }
  return { feeds, groups, answered: feeds.every(feed => feed.loaded || feed.failure) };
}

// whileTyping calls ask with the page's filter once the user pauses. Until the result of that is `answered`, it returns the last one that was, marked as `stale`.
// It returns null for an empty filter, and before the first answer.
export function whileTyping(page, ask) {
  const q = (page.params.q ?? '').trim();
  const typing = (page.state.typing ??= { typed: q, asked: q, shown: null });
  if (q !== typing.typed) {
    typing.typed = q;
    clearTimeout(typing.timer);
    typing.timer = setTimeout(() => {
      typing.asked = q;
      page.redraw();
    }, TYPING_PAUSE);
  }
  if (!q) typing.shown = null;
  const result = q && typing.asked ? ask(typing.asked) : null;
  if (result?.answered) typing.shown = result;
  return typing.shown && { ...typing.shown, stale: typing.asked !== q || !result.answered };
}
