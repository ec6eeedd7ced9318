// Finds the view for an address.

import { has, queryOf } from './api.js';
import { withoutSecrets } from './find.js';
import { address, link, to } from './links.js';
import * as allocation from './pages/allocation.js';
import * as ask from './pages/ask.js';
import * as clients from './pages/clients.js';
import * as denials from './pages/denials.js';
import * as intentions from './pages/intentions.js';
import * as jobs from './pages/jobs.js';
import * as keys from './pages/keys.js';
import * as nodes from './pages/nodes.js';
import * as overview from './pages/overview.js';
import * as policies from './pages/policies.js';
import * as roles from './pages/roles.js';
import * as search from './pages/search.js';
import * as services from './pages/services.js';
import * as signin from './pages/signin.js';
import * as tokens from './pages/tokens.js';
import * as variables from './pages/variables.js';
import * as volumes from './pages/volumes.js';
import { notice } from './panel.js';
import { replace, resolve } from './resolve.js';
import { datacenterNames } from './shell.js';
import { heading } from './widgets.js';

// Each route is a pattern, whose groups are the view's arguments, the view, and the API that it needs.
const ROUTES = [allocation, ask, clients, denials, intentions, jobs, keys, nodes, overview, policies, roles, search, services, signin, tokens, variables, volumes]
  .flatMap(module => module.routes)
  .map(([pattern, ...rest]) => [new RegExp(`^${pattern}$`), ...rest]);

const API_DESCRIPTIONS = { consul: "service discovery and keys (Consul's API)", nomad: "the scheduler (Nomad's API)" };

export function view(page) {
  const resolved = resolve(page);
  if (resolved) return resolved;
  const [pattern, show, api] = ROUTES.find(([pattern]) => pattern.test(page.path)) ?? [];
  const names = show && decoded(page.path.match(pattern).slice(1));
  if (!names) return unknown(page);
  if (api && !has(api)) return nothing('Not served here', `This page needs ${API_DESCRIPTIONS[api]}, which this agent does not show.`);
  return show(page, ...names);
}

const nothing = (title, ...why) => [heading(title), notice('plain', why, ' ', link(to(''), 'Go to the overview'))];

function unknown(page) {
  const parts = decoded(page.path.split('/').filter(Boolean)) ?? [];
  // Consul's UI starts at the name of a datacenter.
  if (parts.length === 1 && has('consul') && datacenterNames(page).includes(parts[0])) return replace(page, '#/' + queryOf({ datacenter: parts[0] }));
  const name = withoutSecrets(parts.at(-1) ?? '');
  return nothing('No such page', 'The console has no page at this address. ', link(address.search(name), name ? `Search for ${name}` : 'Search'), ' ·');
}

function decoded(parts) {
  try {
    return parts.map(part => part && decodeURIComponent(part));
  } catch {
    return null;
  }
}
