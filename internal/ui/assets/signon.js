// Single sign-on: the tab goes to an OIDC provider, which sends it back to the console's own address with a code.

import { about, call, Failure, session } from './api.js';

const PENDING = 'muster-sign-on';
const redirectURI = location.origin + location.pathname;

const ROUTES = {
  consul: { method: 'POST', field: 'AuthMethod', finish: '/v1/acl/oidc/callback', logout: '/v1/acl/logout' },
  nomad: { method: 'PUT', field: 'AuthMethodName', finish: '/v1/acl/oidc/complete-auth', logout: '/v1/muster/logout' },
}[about.Home];

const ask = (path, body, token = '') => call({ api: about.Home, home: true, method: ROUTES.method, path, body, token });

// begin leaves for the provider. `back` is the console's page to show afterwards.
export async function begin(name, back) {
  const ClientNonce = crypto.getRandomValues(new Uint32Array(4)).join('-');
  const { AuthURL } = await ask('/v1/acl/oidc/auth-url', { [ROUTES.field]: name, RedirectURI: redirectURI, ClientNonce });
  sessionStorage.setItem(PENDING, JSON.stringify({ name, ClientNonce, back }));
  location.assign(AuthURL);
}

// What the provider sent, if this visit is its callback. It is taken out of the address at once, and so out of the history.
let callback = new URLSearchParams(location.search);
if (callback.has('state')) history.replaceState(null, '', location.pathname + '#/sign-in');
else callback = null;

export const hasCallback = () => Boolean(callback);

// finish trades the callback's code for a token, and returns the page to show.
export async function finish() {
  const sent = Object.fromEntries(callback);
  const pending = JSON.parse(sessionStorage.getItem(PENDING));
  callback = null;
  sessionStorage.removeItem(PENDING);
  if (!pending) throw new Failure('This tab did not begin that login. Sign in again.');
  if (sent.error) throw new Failure(`The provider refused: ${sent.error}. ${sent.error_description ?? ''}`);
  const token = await ask(ROUTES.finish, { [ROUTES.field]: pending.name, ClientNonce: pending.ClientNonce, State: sent.state, Code: sent.code, Iss: sent.iss });
  session.token = token.SecretID;
  session.signedOn = true;
  return pending.back;
}

// signOut forgets the token. One that this tab logged in for is deleted too, if the servers answer in time.
export async function signOut() {
  const { token, signedOn } = session;
  session.token = '';
  if (signedOn) await Promise.race([ask(ROUTES.logout, undefined, token).catch(() => {}), new Promise(done => setTimeout(done, 3000))]);
}
