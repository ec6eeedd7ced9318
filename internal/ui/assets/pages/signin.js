// Signing in is keeping a token in the tab: one that the user types, or one from single sign-on.

import { about, call, Failure, session } from '../api.js';
import { h } from '../dom.js';
import { hasDraftAside } from '../draft.js';
import { to } from '../links.js';
import { box, notice } from '../panel.js';
import { begin, finish, hasCallback } from '../signon.js';
import { button, field, form, heading, input, submit } from '../widgets.js';

export const routes = [['sign-in', signIn]];

function signIn(page) {
  const task = page.task('sign in');
  const { secret = '' } = page.state;
  const enter = () => task.run(async () => {
    const token = secret.trim();
    if (!/^[!-~]+$/.test(token)) throw new Failure('A token has only ASCII letters, digits and punctuation.');
    session.self = await call({ path: '/v1/muster/acl/self', token });
    session.token = token;
    page.go(backOf(page));
  });
  const failure = task.failure?.code === 'unknown-token' ? 'No live token has that secret. It takes the SecretID, not the AccessorID.' : task.failure?.message;
  return [
    heading('Sign in'),
    hasDraftAside() && notice('plain', 'What you typed is kept in this tab, and will be there when you return to its page.'),
    signOn(page),
    box('Token',
      form('.row', enter, field('SecretID', input(secret, secret => page.update({ secret }), { type: 'password', required: true, autofocus: true, size: 40 })), submit('Sign in')),
      failure && notice('bad', failure),
      h('p.quiet', 'A token of either API will do. It is kept until this tab closes, and is sent to this agent only.'),
      !isSecureContext && notice('warn', 'This connection is not encrypted, so others on the network can read the token.')),
  ];
}

const backOf = page => (page.params.back?.startsWith('#/') ? page.params.back : to(''));

function signOn(page) {
  const task = page.task('sign on');
  if (hasCallback()) task.run(async () => page.go(await finish()));
  const listed = page.watch({ api: about.Home, home: true, path: '/v1/muster/sign-on', every: 60000 }).data ?? [];
  const methods = listed.filter(method => method.Type === 'oidc').sort((a, b) => Boolean(b.Default) - Boolean(a.Default));
  const start = method => button(`Sign in with ${method.DisplayName ?? method.Name}`, () => task.run(() => begin(method.Name, backOf(page))), { disabled: task.busy });
  if (!methods.length && !task.failure) return null;
  return box('Single sign-on', h('div.actions', methods.map(start)), task.failure && notice('bad', task.failure.message));
}
