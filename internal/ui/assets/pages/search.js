// One search over all that both APIs store.

import { APIS, has } from '../api.js';
import { h } from '../dom.js';
import { find, KINDS, whileTyping, withoutSecrets } from '../find.js';
import { address, link, short } from '../links.js';
import { caveats } from '../panel.js';
import { by } from '../table.js';
import { badge, count, form, heading, input, number } from '../widgets.js';

export const routes = [['search', search]];

const FEW = 8; // results of each kind
const MANY = 200; // of one kind alone
const API_NAMES = { consul: "Consul's", nomad: "Nomad's" };

function search(page) {
  const kind = Object.hasOwn(KINDS, page.params.kind) ? page.params.kind : undefined;
  const found = whileTyping(page, q => find(page, { q, kind, limit: kind ? MANY : FEW }));
  const { text = page.params.q ?? '' } = page.state;
  const change = text => {
    page.update({ text, opensFirst: false });
    page.remember({ q: withoutSecrets(text) });
  };
  if (page.state.opensFirst && found && !found.stale) {
    page.state.opensFirst = false;
    queueMicrotask(() => document.querySelector('.results a')?.click()); // once it is drawn
  }
  return h('div.stack', { onkeydown: moveByArrow },
    heading(kind ? `Search: ${KINDS[kind].title}` : 'Search', { under: kind && link(address.search(page.params.q), 'All kinds') }),
    form('.search', () => page.update({ opensFirst: true }),
      input(text, change, { type: 'search', id: 'filter', autofocus: true, 'aria-label': 'Search for', placeholder: 'A name, an ID, a tag, an address or a state' })),
    h('p.quiet', { role: 'status' }, summary(text, found)),
    found && h('div.stack.found', { 'aria-busy': String(found.stale) }, found.groups.size > 0 && h('div.panel', groups(page, found, kind)), found.feeds.map(caveats)));
}

function summary(text, found) {
  if (!text.trim()) return 'Every word must match. Try the start of an ID, part of a key, or a state such as "critical", "stopped", "canary" or "draining".';
  if (!found) return 'Searching…';
  const total = [...found.groups.values()].reduce((sum, group) => sum + group.count, 0);
  if (found.feeds.some(feed => !feed.loaded)) return `${count(total, 'result')}, but not everything could be searched.`;
  if (total > 0) return `${count(total, 'result')}. Enter opens the first, and the arrow keys move among them.`;
  return found.feeds.some(feed => feed.partial) ? 'Nothing that this token may see matches.' : 'Nothing matches.';
}

const exactness = row => Number(Boolean(row.Exact));

function groups(page, found, only) {
  const kinds = Object.keys(KINDS).filter(kind => found.groups.has(kind));
  kinds.sort(by(kind => Math.max(...found.groups.get(kind).rows.map(exactness))));
  return kinds.map(kind => {
    const { count, rows } = found.groups.get(kind);
    const more = only ? 'Add a word to see others.' : h('a', { href: address.search(page.params.q, kind), 'aria-label': `Show more: ${KINDS[kind].title}` }, 'Show more');
    return h('section.kind', { 'aria-label': KINDS[kind].title },
      h('h2', KINDS[kind].title),
      resultList(kind, rows.toSorted(by(exactness))),
      count > rows.length && h('p.quiet.more', `${number(rows.length)} of ${number(count)}. `, more));
  });
}

export const resultList = (kind, rows, href = KINDS[kind].href) =>
  h('ul.plain.results', rows.map(row => h('li', link(href(row), row.Name || short(row.ID)), row.States?.map(word => badge(word)), details(row, kind))));

function details({ Name, ID, Namespace, Parent, Node, Matched, api }, kind) {
  const parts = [
    ID && Name && kind !== 'intentions' && h('code', short(ID)),
    kind === 'instances' && Parent !== Name && `of ${Parent}`,
    APIS.every(api => KINDS[kind].needs[api] && has(api)) && API_NAMES[api],
    Node && `on ${Node}`,
    Namespace && `in ${Namespace}`,
    Matched && h('mark', Matched),
  ];
  return parts.filter(Boolean).map(part => h('span.quiet', part));
}

// moveByArrow moves the focus among the search field and the results.
function moveByArrow(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [...event.currentTarget.querySelectorAll('input, .results a, .more a')];
  const at = stops.indexOf(event.target);
  if (!step || at < 0) return;
  event.preventDefault();
  stops[at + step]?.focus();
}
