// Draws the view for the address whenever something changes.

import { has, session } from './api.js';
import { draw } from './dom.js';
import { Page } from './page.js';
import { guarded } from './panel.js';
import { view } from './routes.js';
import { shell } from './shell.js';

let page, frame, arrived, drawing;

function redraw() {
  frame ??= requestAnimationFrame(drawNow);
}

// Removing a field that has been typed in fires its change event, in the middle of a drawing.
function drawNow() {
  if (drawing) return;
  drawing = true;
  try {
    drawPage();
  } finally {
    drawing = false;
  }
}

function drawPage() {
  cancelAnimationFrame(frame);
  frame = null;
  const self = page.watch({ path: '/v1/muster/acl/self', every: 30000 });
  if (self.loaded || self.failure) session.self = self.data ?? {};
  const content = guarded(() => view(page));
  draw(document.getElementById('console'), shell(page, self, content));
  page.permits.ask();
  page.sweep();
  const title = document.querySelector('h1');
  document.title = title ? `${title.textContent} · Muster` : 'Muster';
  if (arrived && title) {
    arrived = false;
    (document.querySelector('main [autofocus]') ?? title).focus();
    scrollTo(0, 0);
  }
}

function mayLeave() {
  if (!page?.unsaved || page.leaving) return true;
  const signsIn = location.hash.startsWith('#/sign-in');
  return (signsIn && page.state.draft.putAside()) || confirm('Leave without saving your changes?');
}

function visit() {
  if (!mayLeave()) {
    history.replaceState(null, '', page.address);
    return;
  }
  page?.sweep();
  arrived = Boolean(page);
  page = new Page(location.hash, redraw);
  session.datacenter = has('consul') ? page.params.dc ?? '' : '';
  drawNow();
}

// fieldFor returns the field that a key moves to, if it is such a key.
function fieldFor({ key, ctrlKey, metaKey, target }) {
  const [filter, search] = ['filter', 'search'].map(id => document.getElementById(id));
  if (key === 'k' && (ctrlKey || metaKey)) return page.path === 'search' ? filter : search;
  if (key === '/' && !target.matches('input, textarea, select')) return filter ?? search;
  return null;
}

// A link made for Nomad's or Consul's UI may have a token in its query. signon.js has already taken what is meant for it.
if (location.search) history.replaceState(null, '', location.pathname + location.hash);

addEventListener('hashchange', visit);
// Handlers hold the values of the last drawing, and Enter may follow a key within one frame.
addEventListener('input', event => event.target.matches('select, [type=checkbox]') || drawNow());
addEventListener('change', drawNow);
addEventListener('beforeunload', event => page.unsaved && event.preventDefault());
addEventListener('keydown', event => {
  const field = !page.dialog && !event.defaultPrevented && fieldFor(event);
  if (!field) return;
  event.preventDefault();
  field.focus();
  field.select();
});
setInterval(redraw, 10000); // for the times that pages show
visit();
