// The editor of one key, which writes with check-and-set.

import { toolbar } from '../action.js';
import { call, Failure, on, Scope, session } from '../api.js';
import { fromBase64 } from '../base64.js';
import { h } from '../dom.js';
import { editing } from '../draft.js';
import { address, escapeKey, link } from '../links.js';
import { box, notice } from '../panel.js';
import { choice, count, facts, field, form, heading, input, textArea } from '../widgets.js';

const NEWLINES = { LF: '\n', CRLF: '\r\n' };
const EMPTY = { Value: '', Flags: '0', 'Line ends': 'LF' };

export const keyPath = (route, key) => route + escapeKey(key);

export const parentOf = name => name.replace(/[^/]*\/?$/, '');

// breadcrumbs links to the folders above a key or a folder.
export function breadcrumbs(name) {
  const parts = parentOf(name).split('/').slice(0, -1);
  return [link(address.folder(''), 'Keys'), parts.map((part, i) => [' / ', link(address.folder(parts.slice(0, i + 1).join('/') + '/'), part)])];
}

// entryOf decodes a value. Its text is null if an edit could not keep the other bytes as they are, and so are the line ends of a single line.
function entryOf([entry], json) {
  const bytes = fromBase64(entry.Value ?? '');
  const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes);
  const lineEnds = ['CRLF', 'LF'].find(name => text.includes(NEWLINES[name])) ?? null;
  const plain = text.replace(/\r\n?/g, '\n'); // as a textarea makes it
  const again = new TextEncoder().encode(plain.replaceAll('\n', NEWLINES[lineEnds ?? 'LF']));
  const lossless = again.length === bytes.length && again.every((byte, i) => byte === bytes[i]) && !bytes.includes(0);
  const Flags = json.match(/"Flags":\s*(\d+)/)[1]; // 64 bits, which a number would round
  return { ...entry, Flags, bytes, lineEnds, text: lossless ? plain : null };
}

// write stores the fields. `bytes` stand in for a value that is not text.
function write(name, fields, version, bytes) {
  const body = fields.Value === null ? bytes : fields.Value.replaceAll('\n', NEWLINES[fields['Line ends']]);
  return call({ api: 'consul', method: 'PUT', path: keyPath('/v1/kv/', name), query: { cas: version, flags: fields.Flags }, body });
}

function controls(draft) {
  const { Value, Flags, 'Line ends': lineEnds } = draft.fields;
  return [
    Value === null ? binary(draft.last) : field('Value', textArea(Value, Value => draft.set({ Value }), { rows: 16 })),
    h('div.row',
      field('Flags', input(Flags, Flags => draft.set({ Flags }), { required: true, inputmode: 'numeric', pattern: '\\d{1,20}', size: 20, title: 'A whole number of up to 64 bits' })),
      Value !== null && field('Line ends', choice(lineEnds, value => draft.set({ 'Line ends': value }), Object.keys(NEWLINES).map(name => [name, name])))),
  ];
}

const binary = entry => h('div',
  notice('plain', 'This value is not UTF-8 text with one kind of line ending, so editing it here would damage it. In Base64:'),
  h('pre.output', { tabindex: 0 }, entry?.Value));

export function key(page, name) {
  const feed = page.watch({ api: 'consul', path: keyPath('/v1/kv/', name), needs: [on('key:read', name)], shape: entryOf });
  const fieldsOf = entry =>
    (entry ? { Value: entry.text, Flags: entry.Flags, 'Line ends': entry.lineEnds ?? page.state.draft.base['Line ends'] } : EMPTY);
  const writes = { api: 'consul', needs: [on('key:write', name)] };
  const show = draft => {
    const entry = feed.data;
    const hasValue = draft.fields.Value !== null || draft.last !== null;
    return form('', () => draft.save((fields, version) => write(name, fields, version, draft.last?.bytes)),
      entry && facts({ Size: count(entry.bytes.length, 'byte'), 'Changed at index': entry.ModifyIndex, 'Locked by session': entry.Session && h('code', entry.Session) }),
      h('div', controls(draft)),
      toolbar(page,
        { ...writes, label: 'Save', what: 'change this key', submits: true, disabled: !draft.edited || !hasValue },
        entry && { ...writes, ...deletion(page, entry) }));
  };
  return [heading(name, { under: breadcrumbs(name) }), box('Key', editing(page, feed, fieldsOf, show, 'There is no such key.'))];
}

function deletion(page, { Key, ModifyIndex, Session, bytes }) {
  const run = async () => {
    const done = await call({ api: 'consul', method: 'DELETE', path: keyPath('/v1/kv/', Key), query: { cas: ModifyIndex } });
    if (!done) throw new Failure('Nothing was deleted: someone else has changed this key. Cancel to see it.');
    page.go(address.folder(parentOf(Key)));
    return `Deleted the key ${Key}`;
  };
  const body = () => h('p', `Its value of ${count(bytes.length, 'byte')} will go${Session ? ', and so will the lock that a session holds on it' : ''}. This cannot be undone.`);
  return { label: 'Delete', what: 'delete it', tone: 'danger', title: `Delete the key ${Key}?`, body, run };
}

export function newKey(page) {
  const prefix = page.params.prefix ?? '';
  const create = async fields => {
    const created = await write(fields.Name, fields, 0);
    if (created) page.go(address.key(fields.Name));
    return created;
  };
  const show = draft => {
    const { Name } = draft.fields;
    const needs = Name !== prefix ? [on('key:write', Name)] : session.anonymous ? [] : [{ ...on('key:write', prefix), Scope: Scope.Somewhere }];
    return form('', () => draft.save(create),
      field('Name', input(Name, Name => draft.set({ Name }), { required: true, autofocus: true })),
      h('div', controls(draft)),
      toolbar(page, { label: 'Create', what: 'create this key', submits: true, api: 'consul', needs }));
  };
  return [heading('New key', { under: breadcrumbs(prefix + 'x') }), box('Key', editing(page, null, () => ({ Name: prefix, ...EMPTY }), show))];
}
