// Finds the view for the address, and draws it whenever something changes.

import { has, session } from './api.js';
import { draw } from './dom.js';
import { link, to } from './links.js';
import { Page } from './page.js';
import { allocation } from './pages/allocation.js';
import { ask } from './pages/ask.js';
import { client } from './pages/clients.js';
import { decision, denials } from './pages/denials.js';
import { intentions } from './pages/intentions.js';
import { job, jobs } from './pages/jobs.js';
import { folder, key, newKey } from './pages/keys.js';
import { node, nodes } from './pages/nodes.js';
import { overview } from './pages/overview.js';
import { policies, policy } from './pages/policies.js';
import { role, roles } from './pages/roles.js';
import { jobService, service, services } from './pages/services.js';
import { signIn } from './pages/signin.js';
import { newToken, token, tokens } from './pages/tokens.js';
import { guarded, notice } from './panel.js';
import { shell } from './shell.js';
import { heading } from './widgets.js';

// Each route is a pattern, whose groups are the view's arguments, the view, and the API that it needs.
const ROUTES = [
  ['', overview],
  ['services', services],
  ['services/(.+)', service, 'consul'],
  ['job-services/(.+)@(.+)', jobService, 'nomad'],
  ['(?:nodes|clients)', nodes],
  ['nodes/(.+)', node, 'consul'],
  ['clients/(.+)', client, 'nomad'],
  ['jobs', jobs, 'nomad'],
  ['jobs/(.+?)(?:@([^@]+))?', job, 'nomad'],
  ['allocations/(.+)', allocation, 'nomad'],
  ['keys/?(.*)', folder, 'consul'],
  ['key/(.+)', key, 'consul'],
  ['new-key', newKey, 'consul'],
  ['intentions', intentions, 'consul'],
  ['denials', denials],
  ['decisions/(.+)', decision],
  ['ask', ask],
  ['tokens', tokens],
  ['tokens/(.+)', token],
  ['roles', roles],
  ['policies', policies],
  ['sign-in', signIn],
  ...['consul', 'nomad'].flatMap(api => [
    [`new-token/(${api})`, newToken, api],
    [`new-role/(${api})`, role, api],
    [`roles/(${api})/(.+)`, role, api],
    [`new-policy/(${api})`, policy, api],
    [`policies/(${api})/(.+)`, policy, api],
  ]),
].map(([pattern, ...rest]) => [new RegExp(`^${pattern}$`), ...rest]);

const API_DESCRIPTIONS = { consul: "service discovery and keys (Consul's API)", nomad: "the scheduler (Nomad's API)" };

function view(page) {
  const [pattern, show, api] = ROUTES.find(([pattern]) => pattern.test(page.path)) ?? [];
  const nothing = (title, why) => [heading(title), notice('plain', why, ' ', link(to(''), 'Go to the overview'))];
  const names = show && decoded(page.path.match(pattern).slice(1));
  if (!names) return nothing('No such page', 'The console has no page at this address.');
  if (api && !has(api)) return nothing('Not served here', `This page needs ${API_DESCRIPTIONS[api]}, which this agent does not show.`);
  return show(page, ...names);
}

function decoded(parts) {
  try {
    return parts.map(part => part && decodeURIComponent(part));
  } catch {
    return null;
  }
}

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
  page.sweep();
  const title = document.querySelector('h1');
  document.title = title ? `${title.textContent} · Muster` : 'Muster';
  if (arrived && title) {
    arrived = false;
    (document.querySelector('main [autofocus]') ?? title).focus();
    scrollTo(0, 0);
  }
}

function visit() {
  if (page?.unsaved && !page.leaving && !confirm('Leave without saving your changes?')) {
    history.replaceState(null, '', page.address);
    return;
  }
  page?.sweep();
  arrived = Boolean(page);
  page = new Page(location.hash, redraw);
  session.datacenter = has('consul') ? page.params.dc ?? '' : '';
  drawNow();
}

addEventListener('hashchange', visit);
// Handlers hold the values of the last drawing, and Enter may follow a key within one frame.
addEventListener('input', event => event.target.matches('select, [type=checkbox]') || drawNow());
addEventListener('change', drawNow);
addEventListener('beforeunload', event => page.unsaved && event.preventDefault());
addEventListener('keydown', event => {
  const filter = document.getElementById('filter');
  if (event.key === '/' && filter && !event.target.matches('input, textarea, select')) {
    event.preventDefault();
    filter.focus();
  }
});
setInterval(redraw, 10000); // for the times that pages show
visit();
