// Tables that stay quick at any length: the page's filter narrows them, and only one page of rows is drawn.

import { h, textOf } from './dom.js';
import { empty } from './panel.js';
import { button, input, number } from './widgets.js';

const SHEET = 'page-of-'; // starts the name of the address's parameter for a table's page
const MANY_ROWS = 500; // past this, the rows' text is kept for as long as their list is
const keptTexts = new WeakMap();

export function filterBox(page, label) {
  const firstSheets = Object.fromEntries(Object.keys(page.params).filter(name => name.startsWith(SHEET)).map(name => [name, '']));
  return input(page.params.q ?? '', q => page.remember({ q, ...firstSheets }), { type: 'search', id: 'filter', placeholder: label + '  ( / )', 'aria-label': label });
}

// matching returns the rows whose text holds each word of the page's filter.
export function matching(page, rows, text) {
  const words = (page.params.q ?? '').toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return rows;
  const texts = keptTexts.get(rows) ?? rows.map(row => textOf(text(row)).toLowerCase());
  if (rows.length > MANY_ROWS) keptTexts.set(rows, texts);
  return rows.filter((_, i) => words.every(word => texts[i].includes(word)));
}

// The settings of a table:
//   columns     maps each title to what it shows of a row. The filter looks at all of that.
//   text        what else the filter looks at
//   unfiltered  the page's filter does not apply
//   controls    a row's buttons
//   none        what to say of no rows
export function table(page, { name, feed, rows = feed.data, columns, text, unfiltered, controls, none, size = 50 }) {
  if (!rows.length) return empty(feed, none);
  const titles = Object.keys(columns);
  const found = unfiltered ? rows : matching(page, rows, row => [titles.map(title => columns[title](row)), text?.(row)]);
  if (!found.length) return h('p.empty', `None of the ${number(rows.length)} ${name} matches the filter.`);
  const key = SHEET + name.toLowerCase().replace(/\W+/g, '-');
  const last = Math.ceil(found.length / size);
  const sheet = Math.min(Math.max(parseInt(page.params[key], 10) || 1, 1), last);
  const first = (sheet - 1) * size;
  const shown = found.slice(first, first + size);
  const turn = (label, to) =>
    button(label, () => to >= 1 && to <= last && page.remember({ [key]: to > 1 ? to : '' }), { 'aria-disabled': String(to < 1 || to > last) });
  const line = row => h('tr', titles.map(title => cell(title, columns[title](row))), controls && cell(null, h('div.actions', controls(row))));
  return [
    h('div.scroll', h('table',
      h('thead', h('tr', titles.map(title => h('th', { scope: 'col' }, title)), controls && h('th', { scope: 'col' }, 'Actions'))),
      h('tbody', shown.map(line)))),
    last > 1 && h('nav.pager', { 'aria-label': 'Pages of ' + name },
      h('span.quiet', `${number(first + 1)}–${number(first + shown.length)} of ${number(found.length)} ${name}`),
      turn('Previous', sheet - 1), turn('Next', sheet + 1)),
  ];
}

const cell = (title, content) => h('td', { 'data-label': title, class: !textOf(content).trim() && 'blank' }, h('div.cell', content));

// by returns a comparison that puts the highest rank first. Sorting keeps the order of equals.
export const by = rank => (a, b) => rank(b) - rank(a);
