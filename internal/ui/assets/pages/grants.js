// What tokens, roles and policies have in common. Each belongs to one of the two APIs.

import { toolbar } from '../action.js';
import { all, call, has, path, session } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { merge } from '../merge.js';
import { caveats, notice, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { button, chips, heading, input, tick } from '../widgets.js';
import { writesACLs } from './impact.js';

const MAX_TICKS = 20;
export const API_NAMES = { consul: 'Consul', nomad: 'Nomad' };

// What Nomad's API leaves to management tokens takes acl:write.
export const watchACL = (page, api, path, query) => page.watch({ api, path, query, needs: [all(api === 'nomad' ? 'acl:write' : 'acl:read')] });

// watchList is for a list of which Nomad's API shows other tokens only what they hold.
export const watchList = (page, api, path) =>
  api === 'nomad' ? page.watch({ api, path, needs: [all('acl:write')], revealsMore: 'These are only those that this token holds.' }) : watchACL(page, api, path);

// Links are names on Nomad's tokens, and objects elsewhere.
export const namesOf = links => (links ?? []).map(link => link.Name ?? link);

export const isBuiltin = id => Boolean(id?.startsWith('00000000-0000-0000-0000-0000000000'));

export const policyPath = (api, name) => (api === 'consul' ? path`/v1/acl/policy/name/${name}` : path`/v1/acl/policy/${name}`);

// policyWritePath differs from policyPath on Consul's API, which writes by ID.
export function policyWritePath(api, { ID, Name }) {
  if (api === 'nomad') return policyPath(api, Name);
  return ID ? path`/v1/acl/policy/${ID}` : '/v1/acl/policy';
}

export const putPolicy = (api, policy, cas) => call({ api, method: 'PUT', path: policyWritePath(api, policy), query: { cas }, body: policy });

// policyChips returns a function that shows links to policies. Nomad's links are names, which may be of no policy.
export function policyChips(page, api) {
  const feed = api === 'nomad' && watchList(page, api, '/v1/acl/policies');
  const stored = new Set(namesOf(feed.data));
  const chip = name => {
    if (!feed || stored.has(name)) return link(address.policy(api, name), name);
    return h('span.quiet', feed.loaded ? [h('s', name), ' (no such policy)'] : name);
  };
  return links => chips(namesOf(links).map(chip));
}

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
      toolbar(page, { label: `New ${API_NAMES[api]} ${noun}`, what: `create a ${noun}`, api, needs: writesACLs, href: to(`new-${noun}/${api}`) }),
    ]);
  })];
}

// saving returns the action that submits a draft's form.
export const saving = (api, draft, disabled = !draft.edited) =>
  ({ label: draft.feed ? 'Save' : 'Create', what: draft.feed ? 'change it' : 'create it', api, needs: writesACLs, submits: true, disabled });

// followLinks takes up the renaming or deletion of a linked policy or role, which leaves the holder's ModifyIndex as it was.
export function followLinks(page, draft) {
  if (!draft.stored || draft.overtaken || page.task('save').busy) return;
  const theirs = draft.fieldsOf(draft.stored);
  Object.assign(draft, { fields: merge(draft.base, draft.fields, theirs).fields, base: theirs });
}

// picker lets a draft's field, 'policies' or 'roles', be chosen from those stored.
// ifAbsent says what follows for a chosen name of which nothing is stored.
export function picker(page, api, draft, kind, ifAbsent) {
  const feed = watchList(page, api, '/v1/acl/' + kind);
  const [rows, chosen, wanted] = [feed.data ?? [], draft.fields[kind], page.state[kind] ?? ''];
  const toggle = name => on => draft.set({ [kind]: on ? [...chosen, name].sort() : chosen.filter(other => other !== name) });
  const offered = namesOf(rows).filter(name => name.toLowerCase().includes(wanted.toLowerCase()));
  const stored = new Set(namesOf(rows));
  // Those that are held come first. A tick stays in its place when it changes.
  const names = [...new Set([...draft.base[kind], ...[...chosen, ...offered.slice(0, MAX_TICKS)].sort()])].filter(name => !feed.loaded || stored.has(name));
  const absent = name => notice('warn', h('code', name), ' does not exist, so it grants nothing. ', ifAbsent, ' ',
    button('Remove it', () => toggle(name)(false), { class: 'link', 'aria-label': 'Remove ' + name }));
  const isWaiting = !feed.loaded && !feed.failure;
  return h('fieldset.picker', h('legend', kind === 'roles' ? 'Roles' : 'Policies'),
    feed.failure?.code === 'unknown-token' ? null : caveats(feed),
    rows.length > MAX_TICKS && input(wanted, text => page.update({ [kind]: text }), { type: 'search', placeholder: `Find among ${rows.length}`, 'aria-label': 'Find ' + kind }),
    isWaiting ? h('p.quiet', 'Loading…') : h('div.ticks', names.map(name => tick(name, chosen.includes(name), toggle(name))), feed.loaded && !rows.length && h('span.quiet', 'There are none.')),
    offered.length > MAX_TICKS && h('p.quiet', `These are ${MAX_TICKS} of ${offered.length}. Type a part of a name to find the others.`),
    chosen.filter(name => !names.includes(name)).map(absent));
}
