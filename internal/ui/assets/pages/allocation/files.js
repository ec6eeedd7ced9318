// The page that browses an allocation's directory. The address holds the path.

import { action } from '../../action.js';
import { inNamespace, path, send } from '../../api.js';
import { h } from '../../dom.js';
import { link } from '../../links.js';
import { box, contents, notice } from '../../panel.js';
import { filterBox, table } from '../../table.js';
import { button, facts, size, when } from '../../widgets.js';
import { Excerpt, MAX_EXCERPT } from './excerpt.js';
import { partAddress } from './layout.js';

const MAX_DOWNLOAD = 1 << 30; // the browser holds the whole file before it saves any

const byName = new Intl.Collator('en', { numeric: true }).compare;

const fileAddress = (a, steps) => partAddress(a, '/files', { path: steps.join('/') });

const requestOf = (a, verb, steps) =>
  ({ api: 'nomad', path: path`/v1/client/fs/${verb}/${a.ID}`, query: { path: '/' + steps.join('/') }, needs: [inNamespace('read-fs', a.Namespace)] });

export function files(page, a) {
  const steps = (page.params.path ?? '').split('/').filter(Boolean);
  const stat = page.watch({ ...requestOf(a, 'stat', steps), every: 5000 });
  const crumb = (name, depth) => [depth > 0 && ' / ', depth < steps.length ? link(fileAddress(a, steps.slice(0, depth)), name) : h('strong', name)];
  return box('Files',
    h('div.file-path', h('nav', { 'aria-label': 'Path' }, ['Allocation', ...steps].map(crumb)), stat.data?.IsDir && filterBox(page, 'Filter files')),
    contents(stat, info => (info.IsDir ? directory(page, a, steps) : file(page, a, steps, info)),
      steps.length ? 'The client has no such file or directory.' : 'The client has no directory of this allocation.'));
}

function directory(page, a, steps) {
  const feed = page.watch({ ...requestOf(a, 'ls', steps), every: 10000, shape: rows => rows.sort((a, b) => b.IsDir - a.IsDir || byName(a.Name, b.Name)) });
  const columns = {
    Name: entry => link(fileAddress(a, [...steps, entry.Name]), entry.Name + (entry.IsDir ? '/' : '')),
    Size: entry => !entry.IsDir && h('span.name', size(entry.Size)),
    Mode: entry => h('code', entry.FileMode),
    Changed: entry => when(entry.ModTime),
  };
  return contents(feed, () => table(page, { name: 'files', feed, columns, none: 'The directory is empty.' }), 'The client has no such directory.');
}

function file(page, a, steps, info) {
  const summary = facts({ Size: size(info.Size), Mode: h('code', info.FileMode), Changed: when(info.ModTime) });
  // The mode has a letter for each kind of file before its permissions, and u, g and t are only flags.
  if (!/^[-ugt]+[-rwx]{9}$/.test(info.FileMode)) return [summary, h('p.empty', 'This is not a regular file, so it cannot be read.')];
  const request = requestOf(a, 'readat', steps);
  const version = `${info.Size} ${info.ModTime}`;
  page.state.version ??= version;
  const excerpt = page.keep([request, page.state.version], () => new Excerpt(request, page.redraw));
  const outdated = page.state.version !== version;
  return [
    summary,
    h('div.actions', downloadButton(page, a, steps, info), button('Read again', () => (outdated ? page.update({ version }) : excerpt.refresh()))),
    outdated && notice('plain', 'The file has changed since it was read.'),
    contents(excerpt, content => showContent(content, steps.at(-1))),
  ];
}

function showContent({ text, cut }, name) {
  if (text === null) return h('p.empty', 'This is not UTF-8 text, so it is not shown. Download it instead.');
  if (text === '') return h('p.empty', 'The file is empty.');
  return [
    cut && notice('warn', `Only the first ${size(MAX_EXCERPT)} are shown. Download the file for the rest.`),
    h('pre.output.file-text', { tabindex: 0, role: 'region', 'aria-label': 'Text of ' + name }, text),
  ];
}

function downloadButton(page, a, steps, info) {
  const run = async () => {
    if (info.Size > MAX_DOWNLOAD) throw new Error(`The console downloads at most ${size(MAX_DOWNLOAD)}. Use "muster alloc fs" for this file.`);
    const response = await send(requestOf(a, 'cat', steps));
    save(await response.blob(), steps.at(-1));
    return `Downloaded ${steps.at(-1)}.`;
  };
  return action(page, { label: page.task('action Download').busy ? 'Downloading…' : 'Download', name: 'Download', run });
}

// save gives the browser bytes that it has already, since a link to the agent could not carry the token.
function save(blob, name) {
  const href = URL.createObjectURL(new Blob([blob], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
