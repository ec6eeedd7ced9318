// The key browser: a folder's keys, those that match below it, and its deletion. key.js has the editor.

import { toolbar } from '../action.js';
import { all, call, on, Scope, session } from '../api.js';
import { h } from '../dom.js';
import { whileTyping, withoutSecrets } from '../find.js';
import { address, link, to } from '../links.js';
import { box, contents, notice, panel } from '../panel.js';
import { replace } from '../resolve.js';
import { filterBox, table } from '../table.js';
import { count, heading, number } from '../widgets.js';
import { breadcrumbs, key, keyPath, newKey, parentOf } from './key.js';

export const routes = [
  ['keys(?:/(.*))?', folder, 'consul'],
  ['key/(.+)', key, 'consul'],
  ['new-key', newKey, 'consul'],
];

const MAX_MATCHES = 1000; // the most that the agent names
const NAMED = 5; // of the keys that a deletion would take

// A caller without a token may not ask about the rules under a prefix.
const READ_NEEDS = [all('key:read')];
const writeUnder = (prefix, scope) => ({ ...on('key:write', prefix), Scope: scope });

function folder(page, prefix = '') {
  // Without its slash, "app" would also stand for "app-old/".
  if (prefix && !prefix.endsWith('/')) return replace(page, address.folder(prefix + '/'));
  const matches = whileTyping(page, q => {
    const feed = page.watch({ api: 'consul', path: keyPath('/v1/muster/keys/', prefix), query: { q: withoutSecrets(q), limit: MAX_MATCHES }, needs: READ_NEEDS, every: 10000 });
    return { feed, answered: feed.loaded || feed.failure };
  });
  const create = {
    label: 'New key', what: 'create a key here', tone: 'primary', href: to('new-key', { prefix }),
    api: 'consul', needs: session.anonymous ? [] : [writeUnder(prefix, Scope.Somewhere)],
  };
  // The root is no folder, so no click deletes every key.
  const remove = prefix && {
    label: 'Delete folder', what: 'delete this folder', tone: 'danger', run: async () => deletion(page, prefix, await keysUnder(prefix)),
    api: 'consul', needs: [writeUnder(prefix, Scope.Tree)],
  };
  return [
    heading(prefix || 'Keys', { under: prefix && breadcrumbs(prefix), actions: filterBox(page, 'Filter keys') }),
    toolbar(page, create, remove),
    page.params.q?.trim() ? matchList(page, matches) : children(page, prefix),
  ];
}

function children(page, prefix) {
  const isFolder = name => name.endsWith('/') && name !== prefix;
  const shape = names => [...names.filter(isFolder), ...names.filter(name => !isFolder(name))];
  const feed = page.watch({ api: 'consul', path: keyPath('/v1/kv/', prefix), query: { keys: true, separator: '/' }, needs: READ_NEEDS, shape });
  const columns = {
    Name: name => link(isFolder(name) ? address.folder(name) : address.key(name), name.slice(prefix.length) || name),
    Kind: name => h('span.quiet', isFolder(name) ? 'folder' : 'key'),
  };
  const none = prefix ? 'No key starts with this prefix.' : 'There are no keys yet.';
  return panel('Keys and folders', feed, () => h('div.stack.key-list', table(page, { name: 'keys', feed, columns, unfiltered: true, none })), none);
}

function matchList(page, matches) {
  if (!matches) return box('Matching keys', h('p.quiet', { 'aria-busy': 'true' }, 'Loading…'));
  const { feed, stale } = matches;
  const columns = { 'Full name': row => link(address.key(row.Name), row.Name) };
  return box('Matching keys', contents(feed, ({ Count, Results }) => h('div.stack.key-list.found', { 'aria-busy': String(stale) },
    Count > Results.length && h('p.quiet', `${number(Count)} keys match. These are the best ${number(Results.length)}: add a word to see others.`),
    table(page, { name: 'matches', feed, rows: Results, columns, unfiltered: true, none: 'No key in or below this folder matches the filter.' }))));
}

const keysUnder = prefix => call({ api: 'consul', path: keyPath('/v1/muster/keys/', prefix), query: { limit: NAMED } });

// deletion returns the dialog that asks before a folder is deleted. `earlier` is the count that the user has already agreed to.
function deletion(page, prefix, { Count, Results }, earlier) {
  if (!Count) return { title: 'Nothing to delete', body: () => h('p', 'No key starts with ', h('code', prefix), '.') };
  const run = async () => {
    const now = await keysUnder(prefix);
    if (now.Count > Count) return deletion(page, prefix, now, Count);
    await call({ api: 'consul', method: 'DELETE', path: keyPath('/v1/kv/', prefix), query: { recurse: true } });
    page.go(address.folder(parentOf(prefix)));
    return `Deleted the folder ${prefix}`;
  };
  const body = () => h('div.stack',
    earlier && notice('warn', h('strong', 'Nothing was deleted.'), ` The folder has grown from ${count(earlier, 'key')} since you were asked.`),
    h('p', h('strong', count(Count, 'key')), ' will go: all that start with ', h('code', prefix), page.params.q && ', whatever the filter shows', '. This cannot be undone.'),
    h('ul.plain', Results.map(({ Name }) => h('li', h('code', Name))), Count > Results.length && h('li.quiet', `and ${number(Count - Results.length)} more`)));
  return { title: `Delete the folder ${prefix}?`, tone: 'danger', confirm: `Delete ${count(Count, 'key')}`, body, run };
}
