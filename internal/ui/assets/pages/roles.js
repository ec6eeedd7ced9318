// Roles.

import { APIS, call, path } from '../api.js';
import { h } from '../dom.js';
import { draftOf } from '../draft.js';
import { address, link, to } from '../links.js';
import { box, contents, outcome } from '../panel.js';
import { chips, field, form, heading, input, submit } from '../widgets.js';
import { API_NAMES, deleter, identities, listPage, namesOf, picker, policyChips, watchACL, watchList } from './grants.js';

export const routes = [
  ['roles', roles],
  ...APIS.map(api => [`new-role/(${api})`, role, api]),
  ...APIS.map(api => [`roles/(${api})/(.+)`, role, api]),
];

function roles(page) {
  return listPage(page, 'Roles', 'role', watchList, api => ({
    columns: {
      Role: role => link(address.role(api, role.ID), role.Name),
      Holds: role => h('span.chips', policyChips(api, role.Policies), chips(identities(role))),
      Description: role => role.Description,
    },
    text: role => [role.Name, role.Description, namesOf(role.Policies)],
  }));
}

const fieldsOf = role => ({ Name: role?.Name ?? '', Description: role?.Description ?? '', policies: namesOf(role?.Policies).sort() });

// Without an id, the role is a new one.
function role(page, api, id) {
  const route = id ? path`/v1/acl/role/${id}` : '/v1/acl/role';
  const feed = id && watchACL(page, api, route);
  const edit = () => {
    const draft = draftOf(page, feed, fieldsOf);
    const write = async ({ Name, Description, policies }) => {
      const saved = await call({ api, method: 'PUT', path: route, body: { ...draft.stored, Name, Description, Policies: policies.map(Name => ({ Name })) } });
      if (!id) page.go(address.role(api, saved.ID));
    };
    const others = identities(draft.stored ?? {});
    return form('', () => draft.save(write),
      draft.conflict(),
      field('Name', input(draft.fields.Name, Name => draft.set({ Name }), { required: true })),
      field('Description', input(draft.fields.Description, Description => draft.set({ Description }))),
      picker(page, api, draft, 'policies'),
      others.length > 0 && h('p', 'It also holds ', chips(others)),
      h('div.actions', submit(id ? 'Save' : 'Create', { disabled: !draft.edited }),
        id && deleter(page, api, route, 'Delete this role? Its tokens will lose its policies.', 'roles')));
  };
  return [
    heading(id ? feed.data?.Name ?? 'Role' : `New ${API_NAMES[api]} role`, { under: link(to('roles'), 'Roles') }),
    box('Role', id ? contents(feed, edit, 'There is no such role.') : edit(), outcome(page.task('save'))),
  ];
}
