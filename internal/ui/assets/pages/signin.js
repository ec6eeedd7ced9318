// Signing in is no more than keeping a token in the tab.

import { call, Failure, session } from '../api.js';
import { h } from '../dom.js';
import { to } from '../links.js';
import { box, notice } from '../panel.js';
import { field, form, heading, input, submit } from '../widgets.js';

export function signIn(page) {
  const task = page.task('sign in');
  const { secret = '' } = page.state;
  const enter = () => task.run(async () => {
    const token = secret.trim();
    if (!/^[!-~]+$/.test(token)) throw new Failure('A token has only ASCII letters, digits and punctuation.');
    session.self = await call({ path: '/v1/muster/acl/self', token });
    session.token = token;
    page.go(page.params.back?.startsWith('#/') ? page.params.back : to(''));
  });
  const failure = task.failure?.status === 403 ? 'No live token has that secret. It takes the SecretID, not the AccessorID.' : task.failure?.message;
  return [
    heading('Sign in'),
    box('Token',
      form('.row', enter, field('SecretID', input(secret, secret => page.update({ secret }), { type: 'password', required: true, autofocus: true, size: 40 })), submit('Sign in')),
      failure && notice('bad', failure),
      h('p.quiet', 'A token of either API will do. It is kept until this tab closes, and is sent to this agent only.'),
      !isSecureContext && notice('warn', 'This connection is not encrypted, so others on the network can read the token.')),
  ];
}
