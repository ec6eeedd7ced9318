// The key browser and its editor, which writes with check-and-set.

import { all, call, Failure, on, path } from '../api.js';
import { h } from '../dom.js';
import { draftOf } from '../draft.js';
import { address, link, to } from '../links.js';
import { box, contents, notice, outcome, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { button, count, facts, field, form, heading, input, submit } from '../widgets.js';

export const routes = [
  ['keys/?(.*)', folder, 'consul'],
  ['key/(.+)', key, 'consul'],
  ['new-key', newKey, 'consul'],
];

const route = key => '/v1/kv/' + key.split('/').map(part => path`${part}`).join('/');

// breadcrumbs links to the folders above a key or a folder.
function breadcrumbs(name) {
  const parts = name.replace(/\/$/, '').split('/').slice(0, -1);
  return [link(address.folder(''), 'Keys'), parts.map((part, i) => [' / ', link(address.folder(parts.slice(0, i + 1).join('/') + '/'), part)])];
}

function folder(page, prefix = '') {
  const isFolder = name => name.endsWith('/') && name !== prefix;
  const shape = names => names.sort((a, b) => isFolder(b) - isFolder(a));
  // A caller without a token may not ask about the rules under a prefix.
  const feed = page.watch({ api: 'consul', path: route(prefix), query: { keys: true, separator: '/' }, needs: [all('key:read')], shape });
  const columns = {
    Name: name => link(isFolder(name) ? address.folder(name) : address.key(name), name.slice(prefix.length) || name),
    Kind: name => h('span.quiet', isFolder(name) ? 'folder' : 'key'),
  };
  const none = prefix ? 'No key starts with this prefix.' : 'There are no keys yet.';
  return [
    heading(prefix || 'Keys', { under: prefix && breadcrumbs(prefix), actions: [filterBox(page, 'Filter keys'), h('a.button.primary', { href: to('new-key', { prefix }) }, 'New key')] }),
    panel('Keys and folders', feed, () => table(page, { name: 'keys', feed, columns, text: name => [name.slice(prefix.length)], none }), none),
  ];
}

// entryOf decodes a value. Its text is null if an edit could not keep the other bytes as they are.
function entryOf([entry], json) {
  const bytes = Uint8Array.from(atob(entry.Value ?? ''), c => c.charCodeAt(0));
  const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes);
  const newline = text.includes('\r\n') ? '\r\n' : '\n';
  const plain = text.replace(/\r\n?/g, '\n'); // as a textarea makes it
  const again = new TextEncoder().encode(plain.replaceAll('\n', newline));
  const lossless = again.length === bytes.length && again.every((byte, i) => byte === bytes[i]) && !bytes.includes(0);
  const Flags = json.match(/"Flags":\s*(\d+)/)[1]; // 64 bits, which a number would round
  return { ...entry, Flags, bytes, newline, text: lossless ? plain : null };
}

const editor = (text, change) =>
  field('Value', h('textarea', { value: text, oninput: event => change(event.target.value), rows: 16, spellcheck: 'false' }));

function key(page, name) {
  const feed = page.watch({ api: 'consul', path: route(name), needs: [on('key:read', name)], shape: entryOf });
  const top = heading(name, { under: breadcrumbs(name) });
  const draft = (feed.loaded || page.state.draft) && draftOf(page, feed, entry => ({ text: entry ? entry.text : '', exists: Boolean(entry) }));
  const entry = feed.data;
  if (!entry && !(feed.loaded && draft.edited)) return [top, panel('Key', feed, () => null, 'There is no such key.')];

  const write = ({ text }) => call({
    api: 'consul', method: 'PUT', path: route(name), query: { cas: draft.version, flags: draft.stored?.Flags },
    body: text.replaceAll('\n', draft.stored?.newline ?? '\n'),
  });
  const remove = () => confirm(`Delete the key ${name}?`) && page.task('save').run(async () => {
    const done = await call({ api: 'consul', method: 'DELETE', path: route(name), query: { cas: draft.version } });
    if (!done) throw new Failure('Nothing was deleted: someone else has changed this.');
    page.go(address.folder(name.replace(/[^/]*\/?$/, '')));
  });
  const { text } = draft.fields;
  return [top, box('Key',
    contents(feed, () => facts({
      Size: count(entry.bytes.length, 'byte'), 'Changed at index': entry.ModifyIndex, Flags: entry.Flags !== '0' && entry.Flags,
      'Locked by session': entry.Session && h('code', entry.Session),
    }), 'The key has been deleted.'),
    draft.conflict(),
    form('', () => draft.save(write),
      text === null ? binary(entry) : editor(text, text => draft.set({ text })),
      h('div.actions', submit('Save', { disabled: text === null || !draft.edited }), entry && button('Delete', remove, { class: 'danger' }))),
    outcome(page.task('save')))];
}

const binary = entry => [
  notice('plain', 'This value is not UTF-8 text with one kind of line ending, so editing it here would damage it. In Base64:'),
  h('pre.output', entry?.Value),
];

function newKey(page) {
  const prefix = page.params.prefix ?? '';
  const draft = draftOf(page, null, () => ({ name: prefix, text: '' }));
  const create = async ({ name, text }) => {
    if (!(await call({ api: 'consul', method: 'PUT', path: route(name), query: { cas: 0 }, body: text }))) {
      throw new Failure('Nothing was saved: that key exists already.');
    }
    page.go(address.key(name));
  };
  return [
    heading('New key', { under: breadcrumbs(prefix + 'x') }),
    box('Key', form('', () => draft.save(create),
      field('Name', input(draft.fields.name, name => draft.set({ name }), { required: true, autofocus: true })),
      editor(draft.fields.text, text => draft.set({ text })),
      h('div.actions', submit('Create'))), outcome(page.task('save'))),
  ];
}
