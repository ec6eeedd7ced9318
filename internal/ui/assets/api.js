// Requests to the agent's two APIs, 'consul' and 'nomad', with the user's token.

const TOKEN = 'muster-token';
const SIGNED_ON = 'muster-signed-on';

export const about = await (await fetch('about.json')).json();

export const session = {
  datacenter: '', // chosen in the address; empty for the agent's own
  self: {}, // whom requests run as, once known; with no leader, that takes long and fails
  get anonymous() {
    return 'AccessorID' in this.self ? this.self.Anonymous : !this.token;
  },
  // The token lasts as long as the tab, and travels only in a header.
  get token() {
    return sessionStorage.getItem(TOKEN) ?? '';
  },
  set token(secret) {
    if (secret) sessionStorage.setItem(TOKEN, secret);
    else sessionStorage.removeItem(TOKEN);
    this.signedOn = false;
  },
  // signedOn is true if this tab logged in for its token, so that nothing else uses it.
  get signedOn() {
    return sessionStorage.getItem(SIGNED_ON) === 'true';
  },
  set signedOn(value) {
    sessionStorage.setItem(SIGNED_ON, value);
  },
};

export const APIS = ['consul', 'nomad'];

// has reports whether an API can be asked. The scheduler is not reached across datacenters.
export const has = api => (api === about.Home || about.Bridged) && (api === 'consul' || !session.datacenter);

// either names the API on which to call the routes that both have.
export const either = () => (session.datacenter ? 'consul' : about.Home);

// path is a template tag that keeps each name within its segment.
export const path = (parts, ...names) => parts.reduce((done, part, i) => done + encodeURIComponent(names[i - 1]) + part);

export function queryOf(pairs) {
  const query = new URLSearchParams(Object.entries(pairs).filter(([, value]) => (value ?? '') !== '')).toString();
  return query && '?' + query;
}

// A Failure is a request that gave no result. Its status is 0 if there was no reply.
export class Failure extends Error {
  constructor(message, status = 0, headers = new Headers()) {
    super(message);
    Object.assign(this, { status, headers });
  }

  // code is 'permission-denied', 'unknown-token', 'acls-disabled', 'changed' or null.
  get code() {
    return this.headers.get('X-Muster-Error');
  }
}

// send returns the response, if it is a success or has a status in `accept`. With `home`, it stays in the agent's datacenter.
// `polling` marks a request that the console makes by itself, whose denials the decision log then keeps apart.
export async function send({ api = either(), method = 'GET', path, query, body, accept = [], home, polling, token = session.token }, signal) {
  // A browser or a proxy may fold such segments away, and would then act on another name.
  if (/\/\/|\/\.\.?(\/|$)/.test(decodeURIComponent(path))) {
    throw new Failure('A name with an empty, "." or ".." part cannot be put in a URL.');
  }
  const base = api === about.Home ? '..' : 'other';
  const response = await fetch(base + path + queryOf({ ...query, dc: api === 'consul' && !home ? session.datacenter : '' }), {
    method,
    signal,
    cache: 'no-store',
    redirect: 'error',
    headers: { ...(token && { Authorization: 'Bearer ' + token }), ...(polling && { 'X-Muster-Polling': '1' }) },
    body: body?.constructor === Object || Array.isArray(body) ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Failure('The agent does not answer.');
  });
  if (response.ok || accept.includes(response.status)) return response;
  throw new Failure((await response.text().catch(() => '')).trim() || response.statusText, response.status, response.headers);
}

// call returns the value of the reply's JSON, or null if it has none.
export async function call(request, signal) {
  const text = await (await send(request, signal)).text();
  return text ? JSON.parse(text) : null;
}

// parseExactly is JSON.parse for what will be sent back. It keeps the integers that a number would round.
export const parseExactly = text =>
  JSON.parse(text, (_, value, { source }) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value));

export const isNamed = permission => about.Permissions.find(p => p.Name === permission)?.Named ?? true;

// The needs that a request has, in the terms of /v1/muster/acl/check.
export const Scope = { One: 0, AnyCase: 1, Tree: 2, Somewhere: 4 };
export const on = (Permission, Name) => ({ Permission, Name });
export const inNamespace = (capability, namespace) => on('nomad.namespace:' + capability, namespace);
export const all = Permission => ({ Permission, Scope: isNamed(Permission) ? Scope.Tree : Scope.One });
