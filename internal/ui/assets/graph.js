// Who may call whom, drawn as columns of services with arrows from left to right.

import { h } from './dom.js';
import { address } from './links.js';

const BOX = { width: 180, height: 30 };
const ROW = 40;
const GAP = 130;
const MAX_LABEL = 23;
const MARKS = { allowed: '✓', denied: '✕', unknown: '?' };
const VERBS = { allowed: 'may call', denied: 'may not call', unknown: 'may or may not call' };

// columns are lists of names. An edge is {column, from, to, verdict}, and ends in the next column.
// `anyone` is what to call the name "*", and `own` is the name that the page is about.
export function graph(columns, edges, { anyone, own }) {
  const rows = Math.max(...columns.map(names => names.length));
  const [width, height] = [columns.length * (BOX.width + GAP) - GAP + 2, rows * ROW];
  const label = name => (name === '*' ? anyone : name);
  const place = (column, name) => ({
    x: 1 + column * (BOX.width + GAP),
    y: ((rows - columns[column].length) / 2 + columns[column].indexOf(name) + 0.5) * ROW,
  });

  const arrow = ({ column, from, to, verdict }) => {
    const [a, b] = [place(column, from), place(column + 1, to)];
    const [start, end] = [a.x + BOX.width, b.x - 7];
    const middle = (start + end) / 2;
    return h('g.edge', { class: verdict },
      h('title', `${label(from)} ${VERBS[verdict]} ${label(to)}`),
      h('path.line', { d: `M${start} ${a.y}C${middle} ${a.y} ${middle} ${b.y} ${end} ${b.y}` }),
      h('path.tip', { d: `M${end} ${b.y - 4}l7 4-7 4z` }),
      h('circle', { cx: middle, cy: (a.y + b.y) / 2, r: 8 }),
      h('text', { x: middle, y: (a.y + b.y) / 2 }, MARKS[verdict]));
  };

  const box = (name, column) => {
    const { x, y } = place(column, name);
    const text = label(name);
    const linked = name !== '*' && name !== own;
    return h(linked ? 'a.peer' : 'g.peer', { href: linked && address.service(name), class: name === own ? 'own' : name === '*' ? 'anyone' : '' },
      h('title', text),
      h('rect', { x, y: y - BOX.height / 2, rx: 6, ...BOX }),
      h('text', { x: x + BOX.width / 2, y }, text.length > MAX_LABEL ? text.slice(0, MAX_LABEL - 1) + '…' : text));
  };

  return h('div.scroll', h('svg.graph', { viewBox: `0 0 ${width} ${height}`, width, role: 'group', 'aria-label': 'Who may call whom' },
    h('g', edges.map(arrow)),
    h('g', columns.map((names, column) => names.map(name => box(name, column))))));
}
