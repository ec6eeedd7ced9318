// Who may call whom, drawn as columns of services with arrows from left to right.

import { h } from './dom.js';
import { address } from './links.js';

const HEIGHT = 30; // of a box
const ROW = 40;
const LETTER = 7.5; // about the width of one
const MAX_LABEL = 23;
const MARKS = { denied: '✕', partial: '~', unknown: '?' };
const VERBS = { allowed: 'may call', denied: 'may not call', partial: 'may send some requests to', unknown: 'may or may not call' };

// columns are lists of names. An edge is {column, from, to, result}, and ends in the next column.
// `anyone` is what to call the name "*", and `own` is the name that the page is about.
export function graph(columns, edges, { anyone, own }) {
  const rows = Math.max(...columns.map(names => names.length));
  const label = name => (name === '*' ? anyone : name);
  const gap = innerWidth < 700 ? 48 : 140;
  const widths = columns.map(names => 20 + LETTER * Math.min(Math.max(6, ...names.map(name => label(name).length)), MAX_LABEL));
  const left = column => widths.slice(0, column).reduce((x, width) => x + width + gap, 1);
  const [width, height] = [left(columns.length) - gap + 1, rows * ROW];
  const place = (column, name) => ({
    x: left(column),
    y: ((rows - columns[column].length) / 2 + columns[column].indexOf(name) + 0.5) * ROW,
  });

  const arrow = ({ column, from, to, result }) => {
    const [a, b] = [place(column, from), place(column + 1, to)];
    const [start, end] = [a.x + widths[column], b.x - 7];
    const middle = (start + end) / 2;
    return h('g.edge', { class: result },
      h('title', `${label(from)} ${VERBS[result]} ${label(to)}`),
      h('path.line', { d: `M${start} ${a.y}C${middle} ${a.y} ${middle} ${b.y} ${end} ${b.y}` }),
      h('path.tip', { d: `M${end} ${b.y - 4}l7 4-7 4z` }),
      MARKS[result] && [h('circle', { cx: middle, cy: (a.y + b.y) / 2, r: 8 }), h('text', { x: middle, y: (a.y + b.y) / 2 }, MARKS[result])]);
  };

  const box = (name, column) => {
    const { x, y } = place(column, name);
    const text = label(name);
    const linked = name !== '*' && name !== own;
    return h(linked ? 'a.peer' : 'g.peer', { href: linked && address.service(name), class: name === own ? 'own' : name === '*' ? 'anyone' : '' },
      h('title', text),
      h('rect', { x, y: y - HEIGHT / 2, rx: 6, width: widths[column], height: HEIGHT }),
      h('text', { x: x + widths[column] / 2, y }, text.length > MAX_LABEL ? text.slice(0, MAX_LABEL - 1) + '…' : text));
  };

  return h('div.scroll', h('svg.graph', { width, height, role: 'group', 'aria-label': 'Who may call whom' },
    h('g', edges.map(arrow)),
    h('g', columns.map((names, column) => names.map(name => box(name, column))))));
}
