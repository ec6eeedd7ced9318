// Tokens. A secret is shown once, when its token is made.

import { toolbar } from '../action.js';
import { all, APIS, call, Failure, has, path, session } from '../api.js';
import { h } from '../dom.js';
import { editing } from '../draft.js';
import { link, short, to, tokenLink } from '../links.js';
import { same } from '../merge.js';
import { box, notice, panel } from '../panel.js';
import { listing, sourceName } from '../rules.js';
import { badge, chips, copyable, facts, field, form, heading, input, when } from '../widgets.js';
import { canToken } from './ask.js';
import { denialTable, watchDenials } from './denials.js';
import { API_NAMES, followLinks, identities, isBuiltin, listPage, namesOf, picker, policyChips, roleChips, saving, watchACL } from './grants.js';
import { deletion, saveJudged } from './impact.js';

export const routes = [
  ['tokens', tokens],
  ['tokens/(.+)', token],
  ...APIS.map(api => [`new-token/(${api})`, newToken, api]),
];

const needs = [all('acl:read')];
const ALLOWED_BY_DEFAULT = "allowed on Consul's API, except for ACLs; denied on Nomad's";
const watchTokens = (page, api, path) => watchACL(page, api, path, { redact: true });
const titleOf = token => token?.Name ?? token?.Description ?? '';

function tokens(page) {
  const shape = rows => new Map(rows.map(row => [row.AccessorID, row.Last]));
  return listPage(page, 'Tokens', 'token', watchTokens, api => {
    const used = page.watch({ path: '/v1/muster/acl/usage', every: 60000, shape }).data;
    const policies = policyChips(page, api);
    return {
      columns: {
        Token: token => h('div.wraps', tokenLink(token.AccessorID, titleOf(token))),
        Accessor: token => h('code', short(token.AccessorID)),
        Holds: token => h('span.chips', token.Type === 'management' && badge('warning', 'management'), policies(token.Policies), roleChips(api, token.Roles), chips(identities(token))),
        'Last used': token => (!used ? 'unknown' : used.get(token.AccessorID) ? when(used.get(token.AccessorID)) : 'not on record'),
        Expires: token => when(token.ExpirationTime),
      },
      text: token => [token.AccessorID, token.Description],
    };
  });
}

function token(page, accessor) {
  const holder = page.watch({ path: path`/v1/muster/acl/holder/${accessor}`, needs, every: 3000 });
  const refused = watchDenials(page, { accessor, limit: 10 });
  const api = (page.state.api ??= holder.data?.API); // which keeps the form when the holder can no longer be read
  return [
    heading(holder.data?.Description || 'Token ' + short(accessor), { under: link(to('tokens'), 'Tokens') }),
    canToken(page, accessor, holder),
    panel('Its rules', holder, rights, 'No live token has that AccessorID.'),
    panel('Its latest denials', refused, () => denialTable(page, refused)),
    api && has(api) && editor(page, api, accessor),
  ];
}

function rights({ API, AccessorID, Unrestricted, AllowByDefault, Limit, Sources = [] }) {
  return [
    facts({ AccessorID: h('code', AccessorID), API: API_NAMES[API], 'With no rule': !Unrestricted && (AllowByDefault ? ALLOWED_BY_DEFAULT : 'denied') }),
    Unrestricted ? notice('warn', 'This is a management token: it may do anything.') : !Sources.length && h('p.empty', 'It holds no rules.'),
    Limit && notice('warn', `Beyond what operators' binding rules grant, it may do only what its job's submitter may too: ${Limit.Submitter}.`),
    h('div', Sources.map(source => h('details', { open: Sources.length <= 3 }, h('summary', sourceName(source)), listing(source.Rules)))),
  ];
}

// A Consul token may have a Name beside its Description. A Nomad token has only a Name.
const fieldsOf = token => ({ Description: token?.Description ?? token?.Name ?? '', policies: namesOf(token?.Policies).sort(), roles: namesOf(token?.Roles).sort() });

function bodyOf(api, { Description, policies, roles }, { SecretID: _redacted, ...stored } = {}) {
  const named = names => names.map(Name => ({ Name }));
  if (api === 'nomad') return { Type: 'client', ...stored, Name: Description, Policies: policies, Roles: named(roles) };
  return { ...stored, Description, Policies: named(policies), Roles: named(roles) };
}

const controls = (page, api, draft) => [
  field('Description', input(draft.fields.Description, Description => draft.set({ Description }))),
  draft.last?.Type !== 'management' && h('div',
    picker(page, api, draft, 'policies', api === 'nomad' && 'A policy of that name would apply once it is written.'),
    picker(page, api, draft, 'roles')),
];

const routeOf = accessor => path`/v1/acl/token/${accessor}`;

// A local token applies in no other datacenter.
const datacentersOf = token => (token?.Local ? [] : undefined);

function editor(page, api, accessor) {
  const show = draft => {
    followLinks(page, draft);
    return form('', () => save(page, api, accessor, draft),
      controls(page, api, draft),
      toolbar(page, saving(api, draft), draft.stored && !isBuiltin(accessor) && tokenDeletion(page, api, draft.stored)));
  };
  const absent = accessor === 'anonymous' ? 'This token is built in, and has only the policy of its name.' : 'This token has been deleted, or has expired.';
  return box('Change it', editing(page, watchTokens(page, api, routeOf(accessor)), fieldsOf, show, absent));
}

function save(page, api, accessor, draft) {
  const editOf = fields => {
    const relinked = !same([fields.policies, fields.roles], [draft.base.policies, draft.base.roles]);
    return draft.stored && relinked ? { Dialect: api, AccessorID: accessor, Policies: fields.policies, Roles: fields.roles } : null;
  };
  const write = async (fields, cas) => {
    if (!cas) throw new Failure('Nothing was saved: a deleted token cannot be created again, since its secret is gone.');
    await call({ api, method: 'PUT', path: routeOf(accessor), query: { cas }, body: bodyOf(api, fields, draft.last) });
  };
  saveJudged(page, draft, { editOf, write, datacenters: datacentersOf(draft.last) });
}

function tokenDeletion(page, api, token) {
  const { AccessorID } = token;
  const isOwn = AccessorID === session.self.AccessorID;
  return deletion(page, {
    api, path: routeOf(AccessorID), row: token, edit: { AccessorID }, datacenters: datacentersOf(token), list: 'tokens',
    what: 'the token ' + (titleOf(token) ? `${titleOf(token)} (${short(AccessorID)})` : short(AccessorID)),
    effect: 'Whatever uses it will be refused, and it cannot be created again.',
    refusal: isOwn && api === 'consul' && "A token of Consul's API cannot delete itself. Sign in with another to delete it.",
  });
}

function newToken(page, api) {
  const top = heading(`New ${API_NAMES[api]} token`, { under: link(to('tokens'), 'Tokens') });
  const { made } = page.state;
  page.unsaved = false;
  if (made) {
    return [top, box('Its secret', h('p', 'Keep it somewhere safe: the console will not show it again.'), copyable(made.SecretID, 'the secret'), h('p', tokenLink(made.AccessorID, 'Open the token')))];
  }
  const create = async fields => page.update({ made: await call({ api, method: 'PUT', path: '/v1/acl/token', body: bodyOf(api, fields) }) });
  const show = draft => form('', () => draft.save(create), controls(page, api, draft), toolbar(page, saving(api, draft, false)));
  return [top, box('Token', editing(page, null, fieldsOf, show))];
}
