// Tokens. A secret is shown once, when its token is made.

import { all, APIS, call, has, path } from '../api.js';
import { h } from '../dom.js';
import { draftOf } from '../draft.js';
import { link, short, to, tokenLink } from '../links.js';
import { box, contents, notice, outcome, panel } from '../panel.js';
import { listing, sourceName } from '../rules.js';
import { badge, chips, copyable, facts, field, form, heading, input, submit, when } from '../widgets.js';
import { canToken } from './ask.js';
import { denialTable, watchDenials } from './denials.js';
import { API_NAMES, deleter, identities, listPage, namesOf, picker, policyChips, roleChips, watchACL } from './grants.js';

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
    return {
      columns: {
        Token: token => tokenLink(token.AccessorID, titleOf(token)),
        Accessor: token => h('code', short(token.AccessorID)),
        Holds: token => h('span.chips', token.Type === 'management' && badge('warning', 'management'), policyChips(api, token.Policies), roleChips(api, token.Roles), chips(identities(token))),
        'Last used': token => (!used ? 'unknown' : used.get(token.AccessorID) ? when(used.get(token.AccessorID)) : 'not on record'),
        Expires: token => when(token.ExpirationTime),
      },
      text: token => [token.AccessorID, titleOf(token), namesOf(token.Policies), namesOf(token.Roles), identities(token)],
    };
  });
}

function token(page, accessor) {
  const holder = page.watch({ path: path`/v1/muster/acl/holder/${accessor}`, needs, every: 3000 });
  const refused = watchDenials(page, { accessor, limit: 10 });
  const api = holder.data?.API;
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
const fieldsOf = token => ({ title: token?.Description ?? token?.Name ?? '', policies: namesOf(token?.Policies).sort(), roles: namesOf(token?.Roles).sort() });

function bodyOf(api, { title, policies, roles }, { SecretID: _redacted, ...stored } = {}) {
  const named = names => names.map(Name => ({ Name }));
  if (api === 'nomad') return { Type: 'client', ...stored, Name: title, Policies: policies, Roles: named(roles) };
  return { ...stored, Description: title, Policies: named(policies), Roles: named(roles) };
}

const controls = (page, api, draft) => [
  field('Description', input(draft.fields.title, title => draft.set({ title }))),
  draft.stored?.Type !== 'management' && h('div', picker(page, api, draft, 'policies'), picker(page, api, draft, 'roles')),
];

function editor(page, api, accessor) {
  const route = path`/v1/acl/token/${accessor}`;
  const feed = watchTokens(page, api, route);
  const edit = () => {
    const draft = draftOf(page, feed, fieldsOf);
    return form('', () => draft.save(fields => call({ api, method: 'PUT', path: route, body: bodyOf(api, fields, draft.stored) })),
      draft.conflict(),
      controls(page, api, draft),
      h('div.actions', submit('Save', { disabled: !draft.edited }), deleter(page, api, route, 'Delete this token? Whatever uses it will be refused.', 'tokens')));
  };
  return box('Change it', contents(feed, edit, 'This token is built in, and has only the policy of its name.'), outcome(page.task('save')));
}

function newToken(page, api) {
  const top = heading(`New ${API_NAMES[api]} token`, { under: link(to('tokens'), 'Tokens') });
  const { made } = page.state;
  page.unsaved = false;
  if (made) {
    return [top, box('Its secret', h('p', 'Keep it somewhere safe: the console will not show it again.'), copyable(made.SecretID, 'the secret'), h('p', tokenLink(made.AccessorID, 'Open the token')))];
  }
  const draft = draftOf(page, null, fieldsOf);
  const create = async fields => page.update({ made: await call({ api, method: 'PUT', path: '/v1/acl/token', body: bodyOf(api, fields) }) });
  return [top, box('Token', form('', () => draft.save(create), controls(page, api, draft), h('div.actions', submit('Create'))), outcome(page.task('save')))];
}
