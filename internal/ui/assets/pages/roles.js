// Roles.

import { toolbar } from '../action.js';
import { APIS, call, path } from '../api.js';
import { h } from '../dom.js';
import { editing } from '../draft.js';
import { address, link, to } from '../links.js';
import { same } from '../merge.js';
import { box } from '../panel.js';
import { chips, field, form, heading, input } from '../widgets.js';
import { API_NAMES, followLinks, identities, listPage, namesOf, picker, policyChips, saving, watchACL, watchList } from './grants.js';
import { deletion, saveJudged } from './impact.js';

export const routes = [
  ['roles', roles],
  ...APIS.map(api => [`new-role/(${api})`, role, api]),
  ...APIS.map(api => [`roles/(${api})/(.+)`, role, api]),
];

function roles(page) {
  return listPage(page, 'Roles', 'role', watchList, api => {
    const policies = policyChips(page, api);
    return {
      columns: {
        Role: role => link(address.role(api, role.ID), role.Name),
        Holds: role => h('span.chips', policies(role.Policies), chips(identities(role))),
        Description: role => role.Description,
      },
      text: role => role.ID,
    };
  });
}

const fieldsOf = role => ({ Name: role?.Name ?? '', Description: role?.Description ?? '', policies: namesOf(role?.Policies).sort() });
const routeOf = id => (id ? path`/v1/acl/role/${id}` : '/v1/acl/role');

// Without an id, the role is a new one.
function role(page, api, id) {
  const feed = id && watchACL(page, api, routeOf(id));
  const content = editing(page, feed, fieldsOf, draft => editor(page, api, draft), 'There is no such role.');
  return [
    heading(id ? page.state.draft.last?.Name ?? 'Role' : `New ${API_NAMES[api]} role`, { under: [link(to('roles'), 'Roles'), id && ` · ${API_NAMES[api]}'s API`] }),
    box('Role', content),
  ];
}

function editor(page, api, draft) {
  followLinks(page, draft);
  const { stored, fields } = draft;
  const others = identities(draft.last ?? {});
  return form('', () => save(page, api, draft),
    field('Name', input(fields.Name, Name => draft.set({ Name }), { required: true, autofocus: !draft.feed })),
    field('Description', input(fields.Description, Description => draft.set({ Description }))),
    picker(page, api, draft, 'policies', api === 'nomad' && 'Saving removes it.'),
    others.length > 0 && h('p', 'It also holds ', chips(others)),
    toolbar(page,
      saving(api, draft),
      stored && deletion(page, {
        api, path: routeOf(stored.ID), row: stored, edit: { RoleID: stored.ID }, list: 'roles',
        what: 'the role ' + stored.Name, effect: 'Its tokens will lose what it holds. Its policies stay.',
      })));
}

// existing leaves out deleted policies, whose names stay in a Nomad role, though it cannot be saved with them.
async function existing(api, policies) {
  if (api !== 'nomad') return policies;
  const stored = namesOf(await call({ api, path: '/v1/acl/policies' }));
  return policies.filter(name => stored.includes(name));
}

function save(page, api, draft) {
  const editOf = ({ policies }) =>
    (draft.stored && !same(policies, draft.base.policies) ? { Dialect: api, RoleID: draft.stored.ID, Policies: policies } : null);
  const write = async ({ Name, Description, policies }, cas) => {
    const ID = cas ? draft.last.ID : undefined;
    const body = { ...draft.last, ID, Name, Description, Policies: (await existing(api, policies)).map(Name => ({ Name })) };
    const saved = await call({ api, method: 'PUT', path: routeOf(ID), query: { cas }, body });
    if (!ID) page.go(address.role(api, saved.ID));
  };
  saveJudged(page, draft, { editOf, write });
}
