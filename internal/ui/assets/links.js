// The console's own addresses. They are fragments, so no name in them reaches a server's log.

import { path, queryOf, session } from './api.js';
import { h } from './dom.js';

export const to = (where, params) => '#/' + where + queryOf({ ...params, dc: session.datacenter });

export const escapeKey = key => key.split('/').map(encodeURIComponent).join('/');

export const address = {
  service: name => to(path`services/${name}`),
  serviceIn: (name, dc) => path`#/services/${name}` + queryOf({ dc }),
  instance: (service, node, id) => to(path`services/${service}`, { q: `${node} ${id}` }),
  jobService: (name, namespace) => to(path`job-services/${name}@${namespace}`),
  node: name => to(path`nodes/${name}`),
  client: id => to(path`clients/${id}`),
  folder: prefix => to('keys/' + escapeKey(prefix)),
  key: key => to('key/' + escapeKey(key)),
  job: (id, namespace) => to(path`jobs/${id}@${namespace}`),
  variable: (name, namespace) => to('variable/' + escapeKey(name), { namespace }),
  volume: (type, id, namespace) => to(path`volumes/${type}/${id}@${namespace}`),
  allocation: id => to(path`allocations/${id}`),
  decision: id => to(path`decisions/${id}`),
  token: accessor => to(path`tokens/${accessor}`),
  role: (api, id) => to(path`roles/${api}/${id}`),
  policy: (api, name) => to(path`policies/${api}/${name}`),
  search: (q, kind) => to('search', { q, kind }),
  signIn: () => to('sign-in', { back: location.hash.startsWith('#/sign-in') ? '' : location.hash }),
};

export const link = (href, ...content) => h('a', { href }, content);

export const short = id => id.slice(0, 8);

export function tokenLink(accessor, description) {
  if (!accessor) return description || '—';
  return link(address.token(accessor), description || h('code', short(accessor)));
}
