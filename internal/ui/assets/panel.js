// A panel shows a feed, or says why it cannot, so that no panel is empty without a reason.

import { session } from './api.js';
import { h } from './dom.js';
import { address, link } from './links.js';
import { copyable } from './widgets.js';

export const notice = (tone, ...content) => h('div.notice', { class: tone, role: tone === 'bad' ? 'alert' : 'status' }, content);

export const box = (title, ...content) => h('section.panel', { 'aria-label': title }, h('h2', title), content);

// panel calls show with the feed's data. `absent` is what to say if there is none.
export function panel(title, feed, show, absent) {
  return box(title, contents(feed, show, absent));
}

export function contents(feed, show, absent = 'There is no such thing.') {
  let body = null;
  if (feed.loaded) body = feed.data === null ? empty(feed, absent) : guarded(() => show(feed.data));
  else if (!feed.failure) body = h('p.quiet', { 'aria-busy': 'true' }, 'Loading…');
  return [caveats(feed), h('div.contents', body)];
}

export function empty(feed, words) {
  return h('p.empty', feed?.partial ? 'Nothing here is visible to this token.' : words);
}

// guarded keeps a fault in one panel from blanking the page.
export function guarded(show) {
  try {
    return show();
  } catch (fault) {
    console.error(fault);
    return notice('bad', h('strong', 'The console could not draw this.'), ' ', fault.message);
  }
}

// caveats shows each reason why a feed's data is incomplete or out of date.
export function caveats(feed) {
  const warning = feed.headers.get('X-Muster-Warning');
  let failureNotice = null;
  if (feed.failure && feed.loaded) failureNotice = notice('warn', h('strong', 'Not up to date.'), ' ', feed.failure.message);
  else if (feed.failure) failureNotice = problem(feed.failure, feed.lacks, 'see this');
  return h('div.caveats', failureNotice, feed.loaded && feed.partial && partial(feed), warning && notice('warn', warning));
}

// outcome shows how a page's task ended. It belongs just below the task's button.
export function outcome({ failure, outcome }) {
  const mounted = element => element.scrollIntoView({ block: 'nearest' });
  return h('div.caveats', failure ? h('div', { key: failure, mounted }, problem(failure, [], 'do that')) : outcome && notice('good', outcome));
}

function partial({ headers, lacks, request }) {
  const lead = request.revealsMore ?? 'ACLs may hide some of this.';
  return notice('warn', h('p', h('strong', lead), ' ', missing(headers, lacks), ' ', leads(headers)), fixes(lacks));
}

function problem({ code, headers, message }, lacks, what) {
  if (code === 'acls-disabled') return notice('plain', 'ACLs are off: every request is allowed, and there are no tokens or policies.');
  if (code === 'unknown-token') {
    return notice('bad', h('strong', 'The token is unknown, expired or deleted.'), ' ', link(address.signIn(), 'Sign in again'));
  }
  if (headers?.has('X-Muster-Bridge')) {
    if (headers.get('X-Muster-Bridge') !== 'token') return notice('warn', message);
    return notice('bad', h('strong', `It takes a token to ${what}.`), ' ', missing(headers, lacks), ' ', leads(headers));
  }
  if (code !== 'permission-denied') return notice('bad', h('p.lines', message));
  const reasons = [...message.matchAll(/^because: (.*)$/gm)].map(match => match[1]);
  const suggested = fixesIn(message);
  return notice('bad',
    h('p', h('strong', session.token ? `This token may not ${what}.` : `It takes a token to ${what}.`), ' ', missing(headers, lacks), ' ', leads(headers)),
    fixes(suggested.length ? suggested : lacks, reasons));
}

// forbidden says that the token may not do something, before it has tried.
export function forbidden(what, lacks) {
  const none = new Headers();
  return notice('plain',
    h('p', h('strong', session.token ? `This token may not ${what}.` : `It takes a token to ${what}.`), ' ', missing(none, lacks), ' ', leads(none)),
    fixes(lacks));
}

function missing(headers, lacks) {
  const names = headers.get('X-Muster-Missing-Permission')?.split(', ') ?? [...new Set(lacks.map(need => need.Permission))];
  return names.length > 0 && ['Missing: ', names.map((name, i) => [i > 0 && ', ', h('code', name)]), '.'];
}

function leads(headers) {
  const decision = headers.get('X-Muster-Decision');
  if (!session.token) return link(address.signIn(), 'Sign in');
  return decision && link(address.decision(decision), 'See the decision');
}

function fixes(offered, reasons = []) {
  const shown = pastable(offered, 'the rule');
  return shown.length > 0 && h('details', h('summary', 'What would allow it'), reasons.map(reason => h('p', `Because ${reason}.`)), shown);
}

// fixesIn returns the fixes that the text of a refusal offers.
export const fixesIn = text => [...text.matchAll(/^to allow: (.*)(?:\nadd to: (.*))?$/gm)].map(([, ToAllow, AddTo]) => ({ ToAllow, AddTo }));

// pastable shows fixes as one text to copy for each policy that they are spelled for.
export function pastable(offered, what = 'the fix') {
  return [...Map.groupBy(offered.filter(fix => fix.ToAllow), fix => fix.AddTo)].map(([place, group]) =>
    [copyable([...new Set(group.map(fix => fix.ToAllow))].join('\n'), what), place && h('p.quiet', `Add to ${place}.`)]);
}
