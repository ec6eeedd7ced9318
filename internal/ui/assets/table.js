// Tables that stay quick at any length: the page's filter narrows them, and only one page of rows is drawn.

import { h } from './dom.js';
import { empty } from './panel.js';
import { button, input, number } from './widgets.js';

export const filterBox = (page, label) =>
  input(page.params.q ?? '', q => page.remember({ q }), { type: 'search', id: 'filter', placeholder: label + '  ( / )', 'aria-label': label });

// matching returns the rows whose text holds each word of the page's filter.
export function matching(page, rows, text) {
  const words = (page.params.q ?? '').toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length || !text) return rows;
  return rows.filter(row => {
    const all = text(row).flat().join(' ').toLowerCase();
    return words.every(word => all.includes(word));
  });
}

// `columns` maps each title to what it shows of a row. Those in `minor` are hidden in a narrow window.
// `text` lists what the filter looks at, and `none` is what to say of no rows.
export function table(page, { name, feed, rows = feed.data, columns, minor = [], text, none, size = 50 }) {
  if (!rows.length) return empty(feed, none);
  const found = matching(page, rows, text);
  if (!found.length) return h('p.empty', `None of the ${number(rows.length)} ${name} matches the filter.`);
  const key = `sheet of ${name} for ${page.params.q ?? ''}`;
  const last = Math.ceil(found.length / size) - 1;
  const sheet = Math.min(page.state[key] ?? 0, last);
  const shown = found.slice(sheet * size, (sheet + 1) * size);
  const titles = Object.keys(columns);
  const props = title => ({ class: minor.includes(title) && 'minor' });
  const turn = (label, to) =>
    button(label, () => to >= 0 && to <= last && page.update({ [key]: to }), { 'aria-disabled': String(to < 0 || to > last) });
  return [
    h('div.scroll', h('table',
      h('thead', h('tr', titles.map(title => h('th', { scope: 'col', ...props(title) }, title)))),
      h('tbody', shown.map(row => h('tr', titles.map(title => h('td', props(title), columns[title](row)))))))),
    last > 0 && h('nav.pager', { 'aria-label': 'Sheets of ' + name },
      h('span.quiet', `${number(sheet * size + 1)}–${number(sheet * size + shown.length)} of ${number(found.length)} ${name}`),
      turn('Previous', sheet - 1), turn('Next', sheet + 1)),
  ];
}

// by returns a comparison that puts the highest rank first. Sorting keeps the order of equals.
export const by = rank => (a, b) => rank(b) - rank(a);
