// What ACLs and intentions have refused lately, and the explanation of each decision.

import { toolbar } from '../action.js';
import { all, has, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, to, tokenLink } from '../links.js';
import { box, contents, fixesIn, notice, panel, pastable } from '../panel.js';
import { needOf, phrase, decisionDetails } from '../rules.js';
import { filterBox, table } from '../table.js';
import { badge, choice, copyable, count, facts, heading, number, when } from '../widgets.js';
import { fixAction } from './fix.js';

export const routes = [
  ['denials', denials],
  ['decisions/(.+)', decision],
];

const LIMIT = 500;
const EFFECTS = { refused: 'refused', filtered: 'shortened', 'unknown-token': 'unknown token', 'login-refused': 'login refused', 'connection-refused': 'connection refused' };

const POLLING = 'A view, such as this console, repeats this request by itself. Its repeats are not recorded.';

const effect = record => h('span.chips', badge(record.Effect, EFFECTS[record.Effect]), record.Polling && h('span.chip.quiet', { title: POLLING }, 'polling'));

export const watchDenials = (page, query) => page.watch({
  path: '/v1/muster/decisions', query: { group: true, ...query }, every: 2000,
  needs: [all('acl:read')], revealsMore: "These are only this token's own.",
});

// descriptionsOf returns the descriptions of tokens by their accessors, and asks again when the records name another.
function descriptionsOf(page, feed, records) {
  const accessors = [...new Set(records.map(record => record.AccessorID).filter(Boolean))].sort();
  if (accessors.length && !feed.partial) {
    const shape = rows => new Map(rows.map(row => [row.AccessorID, row.Description]));
    page.state.descriptions = page.watch({ path: '/v1/muster/acl/usage', every: 60000, shape, asOf: accessors }).data ?? page.state.descriptions;
  }
  return page.state.descriptions ?? new Map();
}

function caller(record, descriptions) {
  if (record.Effect === 'login-refused') return h('span.quiet', 'none given out');
  if (record.Anonymous) return tokenLink(record.AccessorID, 'anonymous');
  return [tokenLink(record.AccessorID, descriptions.get(record.AccessorID)), record.Slot && h('span.quiet', ` in the ${record.Slot} slot`)];
}

function lacked({ Checks, Connection, Reason, Told }) {
  if (Connection) return `${Connection.Source} → ${Connection.Destination}`;
  if (Checks?.length) return [phrase(Checks[0]), Checks.length > 1 && h('span.quiet', ` and ${Checks.length - 1} more`)];
  return Reason ?? Told?.match(/(?:lacks permission|missing permission:) (.*)/)?.[1];
}

export function denialTable(page, feed, text) {
  const descriptions = descriptionsOf(page, feed, feed.data);
  const columns = {
    Request: record => h('div.wraps', link(address.decision(record.ID), h('span.clip', record.Request))),
    Effect: effect,
    Lacked: record => h('div.wraps', lacked(record)),
    Token: record => h('div.wraps', caller(record, descriptions)),
    Times: record => (record.Polling ? 'repeats' : number(record.Count)),
    Latest: record => when(record.Time),
  };
  return table(page, { name: 'denials', feed, columns, text, none: 'Nothing has been refused or shortened lately. A server forgets its share when it restarts.' });
}

function denials(page) {
  const chosen = Object.hasOwn(EFFECTS, page.params.effect) ? page.params.effect : '';
  const feed = watchDenials(page, { limit: LIMIT, filter: chosen && `Effect == "${chosen}"` });
  const text = r => [r.ID, r.AccessorID, r.Agent, r.Told, (r.Checks ?? []).map(check => `${check.Permission} ${check.Name ?? ''}`)];
  const effects = choice(chosen, effect => page.remember({ effect }), [['', 'Every effect'], ...Object.entries(EFFECTS)], { 'aria-label': 'Effect' });
  return [
    heading('Denials', { actions: [effects, filterBox(page, 'Filter denials')] }),
    panel('Across the cluster, live', feed, rows =>
      [denialTable(page, feed, text), rows.length === LIMIT && h('p.quiet', `These are the latest ${LIMIT} kinds. "muster acl denials" can list more.`)]),
  ];
}

function decision(page, id) {
  const feed = page.watch({
    path: path`/v1/muster/decision/${id}`, every: 60000, needs: [all('acl:read')], revealsMore: 'This is only what the token was told, without its policy.',
  });
  const record = feed.data;
  const describe = () => facts({
    Effect: effect(record),
    Request: h('code', record.Request),
    Token: caller(record, descriptionsOf(page, feed, [record])),
    Time: when(record.Time),
    Agent: record.Agent,
    ID: h('code', id),
    Repeats: record.Polling ? POLLING : record.Count > 1 && [count(record.Count, 'time'), ', first ', when(record.Since)],
  });
  return [
    heading('Decision', { under: link(to('denials'), 'Denials') }),
    panel('What happened', feed, describe, 'No such decision. The servers keep only the latest ones, and none from before their restart.'),
    record && h('div.stack', explanation(page, record)),
  ];
}

function explanation(page, { Checks, Connection, Reason, Told, AccessorID }) {
  if (Connection) {
    const { Source: source, Destination: destination } = Connection;
    return box('Why',
      h('p.headline', badge('denied'), ` ${source} → ${destination}`),
      h('p', `Because ${Connection.Because}.`, Connection.Intention && [' That is ', h('mark', Connection.Intention), '.']),
      h('h3', 'To allow it'), copyable(Connection.ToAllow, 'the fix'),
      has('consul') && h('p', link(to('intentions', { source, destination }), 'Change it in the console')));
  }
  if (Checks?.length) return Checks.map(check => box('Why', decisionDetails(page, check, AccessorID), AccessorID && currentDecision(page, check, AccessorID)));
  const fixes = pastable(fixesIn(Told ?? ''));
  return box('Why', h('p.lines', Reason ?? Told?.replace(/\n(to allow|add to|decision): .*/g, '')), fixes.length > 0 && [h('h3', 'To allow it'), fixes]);
}

// currentDecision says whether the same token would be refused now, and if so offers the fix.
function currentDecision(page, check, accessor) {
  const feed = page.watch({ method: 'PUT', path: path`/v1/muster/acl/can/${accessor}`, body: needOf(check), every: 3000 });
  const isFixable = Boolean(check.AddTo || check.Rule); // no rule grants what Nomad's API keeps for management tokens
  return h('div.today', contents(feed, now => (now.Allowed
    ? notice('good', h('strong', 'It is allowed now,'), ` because ${now.Because}.`)
    : [h('p.quiet', "With today's rules it is still denied."), isFixable && toolbar(page, fixAction(page, check, accessor))]),
  "The token is not stored any more, or is a task's identity, so today's rules cannot be tried."));
}
