// Adding, changing and deleting intentions. Each write is a check-and-set, and is followed by what the agent then decides.

import { toolbar } from '../action.js';
import { all, call, on, Scope, send } from '../api.js';
import { finish } from '../dialog.js';
import { h } from '../dom.js';
import { same } from '../merge.js';
import { notice, outcome } from '../panel.js';
import { badge, button, choice, count, field, form, input } from '../widgets.js';
import { actionOf, deciding, foldedPair, isSamePair, pairOf, plainName } from './intention-rules.js';

const api = 'consul';
const EXACT = '/v1/connect/intentions/exact';
const MAX_DESCRIPTION = 512;

const namesOf = row => ({ source: row.SourceName, destination: row.DestinationName });
const list = () => call({ api, path: '/v1/connect/intentions' });

// A deny covers every letter case, so it takes the right to the name in lower case too.
function needsOf(destination, Action) {
  if (!destination) return [{ Permission: 'intention:write', Scope: Scope.Somewhere }];
  if (destination === '*') return [all('intention:write')];
  const names = new Set([destination, Action === 'deny' ? destination.toLowerCase() : destination]);
  return [...names].map(name => ({ ...on('intention:write', name), Scope: Scope.AnyCase }));
}

// isAllowed returns the agent's decision for a row's two names, or undefined if it gives none.
const isAllowed = row => call({ api, path: '/v1/connect/intentions/check', query: namesOf(row) }).then(answer => answer.Allowed, () => undefined);

// write stores a row over the version that it was read at, and returns what to tell the user.
async function write(row) {
  const { Action, Permissions, Description, Meta, ModifyIndex: cas = 0 } = row;
  const response = await send({ api, method: 'PUT', path: EXACT, query: { ...namesOf(row), cas }, body: { Action, Permissions, Description, Meta } });
  const warning = response.headers.get('X-Muster-Warning');
  if (warning) return { title: `Saved ${pairOf(row)}`, body: () => notice('warn', `But ${warning}.`) };
  const allowed = Action && (await isAllowed(row));
  if (allowed === undefined) return `Saved ${pairOf(row)}.`;
  if (allowed === (Action === 'allow')) return `${allowed ? 'Allowed' : 'Denied'} ${pairOf(row)}.`;
  const winner = deciding(await list().catch(() => []), row.SourceName, row.DestinationName);
  const reason = winner && !isSamePair(winner, row)
    ? `The intention ${pairOf(winner)} decides, since a deny covers every letter case.`
    : "An intention that this token cannot see decides, or the destination's entry asks for a JWT.";
  return { title: `Saved, but ${pairOf(row)} is still ${allowed ? 'allowed' : 'denied'}`, body: () => notice('warn', reason) };
}

async function remove(row) {
  await send({ api, method: 'DELETE', path: EXACT, query: { ...namesOf(row), cas: row.ModifyIndex } });
  return `Deleted ${pairOf(row)}.`;
}

const summary = row => h('p', badge(row.Action ?? 'partial', actionOf(row)), ' ', pairOf(row), row.Description && h('span.quiet', ` · ${row.Description}`));

const permissionsLost = row => row.Permissions && notice('warn', `That removes its ${count(row.Permissions.length, 'permission')}.`);

// actionsOf returns the actions of a row in the feed.
export function actionsOf(page, feed, row) {
  const [pair, other] = [pairOf(row), row.Action === 'deny' ? 'allow' : 'deny'];
  // It is the row as it was while the feed has no answer, and undefined once it has been deleted.
  const latest = () => (feed.loaded ? feed.data.find(now => isSamePair(now, row)) : row);
  const reverse = () => {
    const now = latest();
    const decidesAsShown = now && same([now.Action, now.Permissions], [row.Action, row.Permissions]);
    return write({ ...(decidesAsShown ? now : row), Action: other, Permissions: undefined });
  };
  return [
    {
      label: `Change to ${other}`, name: `Change ${pair} to ${other}`, api, needs: needsOf(row.DestinationName, other),
      title: `Change ${pair} to ${other}?`, body: () => [summary(row), permissionsLost(row)], tone: row.Permissions && 'danger', run: reverse,
    },
    describing(row, latest),
    {
      label: 'Delete', name: 'Delete ' + pair, api, needs: needsOf(row.DestinationName), tone: 'danger', title: `Delete ${pair}?`, run: () => remove(row),
      body: () => [summary(row), permissionsLost(row), h('p', 'The next intention that matches will decide, or else the default.')],
    },
  ];
}

// describing edits a description. Others' changes to the rest of the intention are kept.
function describing(row, latest) {
  const textOf = row => row.Description ?? '';
  const isCurrent = ({ seen }) => Boolean(latest()) && textOf(latest()) === seen;
  const conflict = set => {
    const now = latest();
    if (!now) return notice('warn', 'Someone else has deleted this intention.');
    return notice('warn', h('p', 'Someone else has changed the description to:'), h('pre.output', textOf(now)),
      h('div.actions', button('Take theirs', () => set({ text: textOf(now), seen: textOf(now) })), button('Keep mine', () => set({ seen: textOf(now) }))));
  };
  return {
    label: 'Describe', name: 'Describe ' + pairOf(row), api, needs: needsOf(row.DestinationName, row.Action),
    title: 'Describe ' + pairOf(row), confirm: 'Save', fields: { text: textOf(row), seen: textOf(row) }, ready: isCurrent,
    body: (fields, set) => [field('Description', input(fields.text, text => set({ text }), { maxlength: MAX_DESCRIPTION })), !isCurrent(fields) && conflict(set)],
    run: ({ text }) => write({ ...(latest() ?? row), Description: text }),
  };
}

// add writes a new intention, or returns the question to ask first.
async function add(row) {
  const alike = (await list()).filter(other => foldedPair(other) === foldedPair(row));
  const old = alike.find(other => isSamePair(other, row));
  if (old) {
    return {
      title: `Replace ${pairOf(old)}?`, confirm: 'Replace', tone: 'danger',
      body: () => [h('p', 'There is one already:'), summary(old), h('p', 'It would become ', badge(row.Action)), permissionsLost(old)],
      run: () => write({ ...old, Action: row.Action, Permissions: undefined, Description: row.Description || old.Description }),
    };
  }
  if (!alike.length) return write(row);
  return {
    title: `Add ${pairOf(row)} as well?`, confirm: 'Add', run: () => write(row),
    body: () => [
      h('p', 'These differ from it only in letter case, and will stay:'), alike.map(summary),
      h('p', 'A deny covers every letter case, and beats an allow. An allow covers only its own spelling.'),
    ],
  };
}

export function adder(page) {
  const { source = page.params.source ?? '', destination = page.params.destination ?? '', action = 'allow', description = '' } = page.state;
  const row = { SourceName: plainName(source), DestinationName: plainName(destination), Action: action, Description: description };
  const task = page.task('add');
  return form('', () => task.run(async () => finish(page, await add(row))),
    h('div.row',
      field('Source', input(source, source => page.update({ source }), { required: true, placeholder: 'web, or *' })),
      field('Action', choice(action, action => page.update({ action }), [['allow', 'allow'], ['deny', 'deny']])),
      field('Destination', input(destination, destination => page.update({ destination }), { required: true, placeholder: 'db, or *' })),
      field('Description', input(description, description => page.update({ description }), { maxlength: MAX_DESCRIPTION, placeholder: 'optional' }))),
    toolbar(page, { label: 'Add', what: 'add such an intention', api, needs: needsOf(row.DestinationName, action), submits: true }),
    outcome(task));
}
