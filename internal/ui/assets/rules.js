// Rules and decisions, as the permission pages show them.

import { has, isNamed, Scope } from './api.js';
import { h } from './dom.js';
import { address, link } from './links.js';
import { contents, notice, pastable } from './panel.js';
import { badge } from './widgets.js';

const CONTEXT = 40; // lines shown on each side of a marked rule
const MAX_LINES = 500; // shown of a text with no mark

// needOf turns a decision's subject into a question. Registrations ask about every letter case.
export function needOf({ Permission, Name, Path, Names, Sidecar }) {
  const registers = ['service:write', 'node:write'].includes(Permission);
  return { Permission, Name, Path, Sidecar, Scope: { all: Scope.Tree, some: Scope.Somewhere }[Names] ?? (registers ? Scope.AnyCase : Scope.One) };
}

// subject describes what a permission is checked on.
export function subject({ Name = '', Path, Names, Sidecar }, permission) {
  if (!isNamed(permission)) return null;
  const [name, within] = permission.startsWith('nomad.variables') ? [Path ?? '', [' in ', h('code', Name)]] : [Name, null];
  const quoted = h('code', JSON.stringify(name));
  if (!Names) return [Sidecar ? ' on the sidecar ' : ' on ', quoted, within];
  return [Names === 'all' ? ' on every name' : ' on some name', name && [' that starts with ', quoted], within];
}

export const phrase = v => [h('code', v.Permission), subject(v, v.Permission)];

export const sourceName = ({ Kind, Name, Dialect }) =>
  Kind === 'policy' && has(Dialect) ? ['policy ', link(address.policy(Dialect, Name), Name)] : `${Kind} ${Name}`;

export const cite = c => (c.Rule ? [h('code', c.Rule), h('span.quiet', ` · ${c.Kind} ${c.Policy ?? ''}, line ${c.Line}`)] : 'the default policy');

// listing shows a text of rules with line numbers, and marks the rule that starts at a line.
export function listing(rules, line) {
  const lines = rules.replace(/\s+$/, '').split(/\r?\n/);
  const end = line ? endOf(lines, line) : 0;
  const [first, last] = line ? [Math.max(line - CONTEXT, 1), end + CONTEXT] : [1, MAX_LINES];
  const more = n => n > 0 && h('span.line.quiet', `… ${n} more lines`);
  const show = (text, i) => h(first + i >= line && first + i <= end ? 'mark.line' : 'span.line', { 'data-line': first + i }, text + '\n');
  return h('pre.listing', more(first - 1), lines.slice(first - 1, last).map(show), more(lines.length - last));
}

// endOf returns the line on which the braces opened at a line close.
function endOf(lines, line) {
  let depth = 0;
  for (let at = line; at <= lines.length; at++) {
    const bare = lines[at - 1].replace(/"(\\.|[^"\\])*"|(#|\/\/).*/g, '');
    depth += bare.split('{').length - bare.split('}').length;
    if (depth <= 0) return at;
  }
  return line;
}

// decisionDetails explains one decision, with the deciding rule in its policy.
export function decisionDetails(page, v, accessor) {
  const others = (v.Considered ?? []).filter(c => !c.Won);
  return h('div.decision-details',
    h('p.headline', badge(v.Allowed ? 'allowed' : 'denied'), ' ', phrase(v)),
    h('p', `Because ${v.Because}.`),
    v.Rule && h('div', deciding(page, v, accessor)),
    v.ToAllow && h('div', h('h3', 'To allow it'), pastable([v])),
    others.length > 0 && h('div', h('h3', 'Other rules considered'), h('ul.plain', others.map(c => h('li', cite(c), h('br'), c.Outcome)))));
}

function deciding(page, { Kind, Policy, Line, Rule }, AccessorID) {
  const place = page.watch({ method: 'PUT', path: '/v1/muster/acl/locate', body: { AccessorID, Kind, Policy, Line, Rule }, every: 5000 });
  const asItWas = why => notice('plain', h('p', `${why} At the time, line ${Line} said:`), h('pre', h('mark', Rule)));
  if (place.loaded && !place.data) return [h('h3', 'The deciding rule'), asItWas(`Its ${Kind} is no longer stored.`)];
  return contents(place, source => [
    h('h3', 'The deciding rule, in ', sourceName(source)),
    source.Line === 0 && asItWas('That rule has since been changed or removed.'),
    listing(source.Rules, source.Line),
  ]);
}
