// Small pieces that many pages show.

import { h } from './dom.js';

const TONES = {
  good: 'passing running ready successful complete healthy allow allowed eligible gains',
  warn: 'warning pending initializing paused blocked draining ineligible disconnected unknown filtered partial degraded deploying reverted stopping maintenance unplaced unavailable',
  bad: 'critical failing failed lost down unhealthy deny denied refused unknown-token login-refused connection-refused loses',
};

export const toneOf = word => Object.keys(TONES).find(tone => TONES[tone].split(' ').includes(word)) ?? 'plain';

export const badge = (word, label = word) => h('span.badge', { class: toneOf(word) }, label);

export const chips = items => h('span.chips', (items ?? []).map(item => h('span.chip', item)));

export const number = new Intl.NumberFormat('en').format;

export const count = (n, one, many = one + 's') => `${number(n)} ${n === 1 ? one : many}`;

export const mebibytes = n => (n >= 10240 ? `${number(Math.round(n / 1024))} GiB` : `${number(Math.round(n))} MiB`);

const SIZE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

export function size(bytes) {
  const power = Math.max(SIZE_UNITS.findLastIndex((_, i) => bytes >= 1024 ** i), 0);
  return `${number(Math.round((10 * bytes) / 1024 ** power) / 10)} ${SIZE_UNITS[power]}`;
}

export const megahertz = n => `${number(Math.round(n))} MHz`;

const UNITS = { day: 86400, hour: 3600, minute: 60, second: 1 };
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });
const relative = new Intl.RelativeTimeFormat('en', { style: 'short' });

// when takes a time as text, or in nanoseconds as the scheduler gives it.
export function when(time) {
  const date = new Date(typeof time === 'number' ? time / 1e6 : time);
  if (!(date > 0)) return '—';
  const seconds = (date - Date.now()) / 1000;
  const unit = Object.keys(UNITS).find(unit => Math.abs(seconds) >= UNITS[unit]);
  const words = Math.abs(seconds) < 5 ? 'just now' : relative.format(Math.trunc(seconds / UNITS[unit]), unit);
  return h('time', { datetime: date.toISOString(), title: absolute.format(date) }, words);
}

// bar shows parts of a whole, by tone. It repeats figures that are shown beside it.
export function bar(parts, whole) {
  let used = 0;
  const rect = ([tone, size]) => {
    const [x, width] = [used, whole > 0 ? (100 * size) / whole : 0];
    used += width;
    return h('rect', { class: tone, x: x + '%', width: width + '%', height: '100%' });
  };
  return h('svg.bar', { 'aria-hidden': 'true' }, Object.entries(parts).map(rect));
}

export function meter(used, capacity, unit, words = `${unit(used)} of ${unit(capacity)}`) {
  const tone = used > 0.9 * capacity ? 'warn' : 'accent';
  return h('div.meter', bar({ [tone]: used }, capacity), h('span', words));
}

// tally shows counts by status, leaving out the zeros.
export function tally(counts, otherwise = 'none') {
  const some = Object.entries(counts).filter(([, n]) => n > 0);
  if (!some.length) return h('span.quiet', otherwise);
  return h('span.chips', some.map(([word, n]) => badge(word, `${number(n)} ${word}`)));
}

// facts shows labelled values, leaving out the empty ones.
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h('dl.facts', known.map(([label, value]) => h('div', h('dt', label), h('dd', value))));
}

// copyable works on plain HTTP too, where browsers offer no navigator.clipboard.
export function copyable(text, label) {
  const onclick = ({ currentTarget: button }) => {
    getSelection().selectAllChildren(button.previousElementSibling);
    button.dataset.done = document.execCommand('copy') ? 'Copied' : 'Selected';
    setTimeout(() => delete button.dataset.done, 2000);
  };
  return h('div.copyable', h('pre', text), h('button', { type: 'button', onclick, 'aria-label': 'Copy ' + label }, h('span', 'Copy')));
}

export function heading(title, { under, actions } = {}) {
  return h('header.heading', h('div', under && h('p.breadcrumbs', under), h('h1', { tabindex: -1 }, title)), h('div.actions', actions));
}

// withCode shows what a text has between backticks as code.
export const withCode = text => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

export const field = (label, control) => h('label.field', h('span', label), control);

export const input = (value, change, props) =>
  h('input', { value, oninput: event => change(event.target.value), autocomplete: 'off', spellcheck: 'false', ...props });

export const textArea = (value, change, props) => h('textarea', { value, oninput: event => change(event.target.value), spellcheck: 'false', ...props });

// codeEditor is a text area with line numbers, which grows with its text.
export function codeEditor(label, value, change, props) {
  const rows = Math.max(value.split('\n').length + 1, 14);
  return field(label, h('span.editor',
    h('span.gutter', { 'aria-hidden': 'true' }, Array.from({ length: rows }, (_, i) => i + 1).join('\n')),
    textArea(value, change, { rows, wrap: 'off', ...props })));
}

// choice takes its options as [value, label] pairs.
export const choice = (value, change, options, props) =>
  h('select', { value, onchange: event => change(event.target.value), ...props }, options.map(([value, label]) => h('option', { value }, label)));

export const tick = (label, checked, change) =>
  h('label.tick', h('input', { type: 'checkbox', checked, onchange: event => change(event.target.checked) }), label);

export const button = (label, onclick, props) => h('button', { type: 'button', onclick, ...props }, label);

export function form(selector, submit, ...children) {
  const onsubmit = event => {
    event.preventDefault();
    submit();
  };
  return h('form' + selector, { onsubmit }, children);
}

export const submit = (label, props) => h('button.primary', { type: 'submit', ...props }, label);
