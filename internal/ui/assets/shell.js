// The frame around every page: navigation, the search, the datacenter, the theme and who is signed in.

import { has, queryOf, session } from './api.js';
import { announcement, dialogOf } from './dialog.js';
import { h } from './dom.js';
import { forgetDraft } from './draft.js';
import { withoutSecrets } from './find.js';
import { address, link, short, to } from './links.js';
import { signOut } from './signon.js';
import { button, choice, form, input } from './widgets.js';

const THEME = 'muster-theme';

// Each entry is a label, its address, the API that it needs, and the other addresses that belong to it.
const SECTIONS = {
  Cluster: [
    ['Overview', ''],
    ['Services', 'services', null, 'job-services'],
    ['Nodes', 'nodes', null, 'clients'],
    ['Jobs', 'jobs', 'nomad', 'allocations', 'new-job', 'edit-job', 'job-versions'],
    ['Variables', 'variables', 'nomad', 'variable', 'new-variable'],
    ['Volumes', 'volumes', 'nomad'],
    ['Keys', 'keys', 'consul', 'key', 'new-key'],
    ['Intentions', 'intentions', 'consul'],
  ],
  Permissions: [
    ['Denials', 'denials', null, 'decisions'],
    ['Who can?', 'ask'],
    ['Tokens', 'tokens', null, 'new-token'],
    ['Roles', 'roles', null, 'new-role'],
    ['Policies', 'policies', null, 'new-policy'],
  ],
};

export function shell(page, self, content) {
  const here = page.path.split('/')[0];
  const entry = ([label, where, api, ...others]) =>
    (!api || has(api)) && h('a', { href: to(where), 'aria-current': [where, ...others].includes(here) && 'page' }, label);
  return [
    button('Skip to the page', () => document.querySelector('h1').focus(), { class: 'skip' }),
    h('aside',
      h('a.brand', { href: to('') }, h('img', { src: 'assets/icon.svg', alt: '', width: 24, height: 24 }), 'Muster'),
      searchBox(page),
      h('nav', { 'aria-label': 'Pages' }, Object.entries(SECTIONS).map(([title, entries]) => h('div', h('p', title), entries.map(entry)))),
      h('div.settings', identity(page, self), datacenters(page), themes(page))),
    h('main', { key: page }, content),
    dialogOf(page),
    announcement(),
  ];
}

function searchBox(page) {
  const { searchText = '' } = page.state;
  const search = () => {
    location.hash = address.search(withoutSecrets(searchText.trim()));
  };
  const props = { type: 'search', id: 'search', 'aria-label': 'Search everything', placeholder: 'Search  ( Ctrl K )', 'aria-keyshortcuts': 'Control+K Meta+K' };
  return h('div.search', { role: 'search' }, form('', search, input(searchText, searchText => page.update({ searchText }), props)));
}

function identity(page, self) {
  const leave = button('Sign out', async () => {
    forgetDraft();
    await signOut();
    location.reload(); // and so forget all that the token showed
  });
  if (self.data?.AccessorID === '') return h('p.quiet', 'ACLs are off');
  if (!session.token) return h('p', h('span.quiet', self.data?.Slot ? `The agent's ${self.data.Slot} token` : 'No token'), h('a.button', { href: address.signIn() }, 'Sign in'));
  if (self.failure?.code === 'unknown-token') return h('p', h('a', { href: address.signIn() }, 'Sign in again'), leave);
  const accessor = self.data?.AccessorID;
  return h('p', accessor ? h('a', { href: address.token(accessor), title: 'Your token' }, h('code', short(accessor))) : h('span'), leave);
}

// The agent's own datacenter comes first.
export const watchDatacenters = page => page.watch({ api: 'consul', path: '/v1/catalog/datacenters', home: true, every: 60000 });

export const datacenterNames = page => watchDatacenters(page).data ?? [];

function datacenters(page) {
  if (!has('consul')) return null;
  const names = datacenterNames(page);
  if (names.length < 2 && !session.datacenter) return null;
  const options = names.map((name, i) => [i ? name : '', name]);
  if (!options.some(([value]) => value === session.datacenter)) options.push([session.datacenter, session.datacenter]);
  return choice(session.datacenter, dc => (location.hash = '#/' + queryOf({ dc })), options, { 'aria-label': 'Datacenter' });
}

function themes(page) {
  const theme = (document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? 'auto');
  const change = theme => {
    localStorage.setItem(THEME, theme);
    page.redraw();
  };
  return choice(theme, change, [['auto', 'System theme'], ['light', 'Light'], ['dark', 'Dark']], { 'aria-label': 'Theme' });
}
