// What tokens, roles and policies have in common. Each belongs to one of the two APIs.

import { all, call, has, session } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { contents, notice, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { button, chips, heading, input, tick } from '../widgets.js';

const MAX_TICKS = 40;
export const API_NAMES = { consul: 'Consul', nomad: 'Nomad' };

// What Nomad's API leaves to management tokens takes acl:write.
export const watchACL = (page, api, path, query) => page.watch({ api, path, query, needs: [all(api === 'nomad' ? 'acl:write' : 'acl:read')] });

// watchList is for a list of which Nomad's API shows other tokens only what they hold.
export const watchList = (page, api, path) =>
  api === 'nomad' ? page.watch({ api, path, needs: [all('acl:write')], revealsMore: 'These are only those that this token holds.' }) : watchACL(page, api, path);

// Links are names on Nomad's tokens, and objects elsewhere.
export const namesOf = links => (links ?? []).map(link => link.Name ?? link);

export const policyChips = (api, links) => chips(namesOf(links).map(name => link(address.policy(api, name), name)));

export const roleChips = (api, links) => chips((links ?? []).map(role => link(address.role(api, role.ID), role.Name)));

// identities names what a Consul token or role holds beside its links.
export const identities = holder => [
  ...(holder.ServiceIdentities ?? []).map(identity => 'service ' + identity.ServiceName),
  ...(holder.NodeIdentities ?? []).map(identity => 'node ' + identity.NodeName),
  ...(holder.TemplatedPolicies ?? []).map(template => template.TemplateName),
];

// listPage shows one table for each API. spec returns the table's settings for an API.
export function listPage(page, title, noun, watch, spec) {
  const top = heading(title, { actions: filterBox(page, 'Filter ' + title.toLowerCase()) });
  if (session.self.AccessorID === '') return [top, notice('plain', `ACLs are off: every request is allowed, and there are no ${title.toLowerCase()}.`)];
  return [top, ...Object.keys(API_NAMES).filter(has).map(api => {
    const feed = watch(page, api, '/v1/acl/' + title.toLowerCase());
    return panel(`Of ${API_NAMES[api]}'s API`, feed, () => [
      table(page, { name: `${API_NAMES[api]} ${title.toLowerCase()}`, feed, size: 25, none: 'There are none.', ...spec(api) }),
      h('div.actions', h('a.button', { href: to(`new-${noun}/${api}`) }, `New ${API_NAMES[api]} ${noun}`)),
    ]);
  })];
}

// picker lets a draft's field, 'policies' or 'roles', be chosen from those stored.
export function picker(page, api, draft, kind) {
  const feed = watchList(page, api, '/v1/acl/' + kind);
  const [chosen, wanted] = [draft.fields[kind], page.state[kind] ?? ''];
  const toggle = name => on => draft.set({ [kind]: on ? [...chosen, name].sort() : chosen.filter(other => other !== name) });
  return h('fieldset', h('legend', kind === 'roles' ? 'Roles' : 'Policies'), contents(feed, rows => {
    const offered = namesOf(rows).filter(name => name.toLowerCase().includes(wanted.toLowerCase()));
    const names = [...new Set([...draft.base[kind], ...chosen, ...offered.slice(0, MAX_TICKS)])].sort();
    return [
      rows.length > MAX_TICKS && input(wanted, text => page.update({ [kind]: text }), { type: 'search', placeholder: `Find among ${rows.length}`, 'aria-label': 'Find ' + kind }),
      h('div.ticks', names.length ? names.map(name => tick(name, chosen.includes(name), toggle(name))) : h('span.quiet', 'There are none.')),
    ];
  }));
}

export function deleter(page, api, path, question, list) {
  const remove = () => confirm(question) && page.task('save').run(async () => {
    await call({ api, method: 'DELETE', path });
    page.go(to(list));
  });
  return button('Delete', remove, { class: 'danger' });
}
