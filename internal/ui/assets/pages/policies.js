// Policies, and the editor that reviews a change before it can be saved.

import { all, APIS, call, Failure, path, send, session } from '../api.js';
import { h } from '../dom.js';
import { draftOf } from '../draft.js';
import { address, link, to, tokenLink } from '../links.js';
import { box, caveats, contents, notice, outcome } from '../panel.js';
import { cite, listing, phrase, subject } from '../rules.js';
import { datacenterNames } from '../shell.js';
import { badge, button, count, facts, field, form, heading, input, submit } from '../widgets.js';
import { API_NAMES, deleter, listPage, watchACL, watchList } from './grants.js';

export const routes = [
  ['policies', policies],
  ...APIS.map(api => [`new-policy/(${api})`, policy, api]),
  ...APIS.map(api => [`policies/(${api})/(.+)`, policy, api]),
];

const TYPING_PAUSE = 350;
const MAX_ITEMS = 50; // in each list of a review
const needs = [all('acl:read')];
const EXAMPLES = { consul: 'key_prefix "app/" { policy = "read" }', nomad: 'namespace "default" { policy = "read" }' };
const UNSTORED = { consul: 'Nothing, since no token holds it yet.', nomad: 'Not judged. A token that already names this policy will get its rules.' };

function policies(page) {
  return listPage(page, 'Policies', 'policy', watchList, api => ({
    columns: { Policy: policy => link(address.policy(api, policy.Name), policy.Name), Description: policy => policy.Description },
    text: policy => [policy.Name, policy.Description],
  }));
}

const byName = (api, name) => (api === 'consul' ? path`/v1/acl/policy/name/${name}` : path`/v1/acl/policy/${name}`);
const routeOf = (api, policy) => (api === 'nomad' ? byName(api, policy.Name) : policy.ID ? path`/v1/acl/policy/${policy.ID}` : '/v1/acl/policy');
const fieldsOf = policy => ({ Name: policy?.Name ?? '', Description: policy?.Description ?? '', Rules: (policy?.Rules ?? '').replace(/\r\n?/g, '\n') });

// Without a name, the policy is a new one.
function policy(page, api, name) {
  const top = heading(name ?? `New ${API_NAMES[api]} policy`, { under: [link(to('policies'), 'Policies'), name && ` · ${API_NAMES[api]}'s API`] });
  const feed = name && watchACL(page, api, byName(api, name));
  if (feed && !feed.data && !(feed.loaded && page.state.draft?.edited)) return [top, box('Policy', contents(feed, () => null, 'There is no such policy.'))];

  const draft = draftOf(page, feed, fieldsOf);
  const review = reviewOf(page, { Dialect: api, Name: name ?? '', Rules: draft.fields.Rules }, draft);
  const write = async fields => {
    // Nomad's API has one route to create and to replace.
    if (!name && api === 'nomad' && (await send({ api, path: byName(api, fields.Name), accept: [404] })).ok) {
      throw new Failure('Nothing was saved: a policy of that name exists already.');
    }
    const body = { ...draft.stored, ...fields };
    if (draft.stored && fields.Rules === fieldsOf(draft.stored).Rules) body.Rules = draft.stored.Rules; // with their line ends
    await call({ api, method: 'PUT', path: routeOf(api, body), body });
    if (!name) page.go(address.policy(api, fields.Name));
  };
  const breaks = review.impact?.data?.filter(token => token.Count > 0).length ?? 0;
  const save = () => (!breaks || confirm(`This would break the recorded use of ${count(breaks, 'token')}. Save it anyway?`)) && draft.save(write);
  return [top, h('div.columns',
    box('Policy', feed && caveats(feed), draft.stored && scope(draft.stored), draft.conflict(),
      form('', save,
        !name && field('Name', input(draft.fields.Name, Name => draft.set({ Name }), { required: true, autofocus: true })),
        field('Description', input(draft.fields.Description, Description => draft.set({ Description }))),
        editor(draft, api),
        h('div.actions', submit(name ? 'Save' : 'Create', { disabled: !draft.edited || !review.ready }),
          draft.stored && deleter(page, api, routeOf(api, draft.stored), `Delete the policy ${name}? Its tokens and roles will lose its rules.`, 'policies'))),
      outcome(page.task('save'))),
    h('section.panel.review', { 'aria-label': 'Review', 'aria-busy': String(!review.current) }, h('h2', 'Before you save'),
      api === 'consul' && draft.stored && elsewhere(page, draft.stored),
      contents(review.feed, result => report(result, review.impact, draft, api))))];
}

const scope = ({ Datacenters, JobACL: job }) => facts({
  'Only in': Datacenters?.join(', '),
  'Bound to the tasks of': job && [job.Namespace, job.JobID, job.Group, job.Task].filter(Boolean).join('/'),
});

// All datacenters share a policy, but each records only its own use.
function elsewhere(page, { Datacenters }) {
  const names = datacenterNames(page);
  const here = session.datacenter || names[0];
  const others = (Datacenters ?? names).filter(name => name !== here);
  return here && others.length > 0 && notice('warn', `Only the holders and the use in ${here} are judged here. The policy applies in ${others.join(', ')}.`);
}

function editor(draft, api) {
  const { Rules } = draft.fields;
  const rows = Math.max(Rules.split('\n').length + 1, 14);
  return field('Rules', h('span.editor',
    h('span.gutter', { 'aria-hidden': 'true' }, Array.from({ length: rows }, (_, i) => i + 1).join('\n')),
    h('textarea', { id: 'rules', value: Rules, oninput: event => draft.set({ Rules: event.target.value }), rows, wrap: 'off', spellcheck: 'false', placeholder: EXAMPLES[api] })));
}

// reviewOf has the agent review the rules once typing pauses. The last review stays in view until the next has come.
function reviewOf(page, proposal, draft) {
  const state = page.state;
  state.asked ??= proposal;
  const typing = state.asked.Rules !== proposal.Rules;
  if (typing) {
    page.keep(['typing', proposal], () => {
      const timer = setTimeout(() => page.update({ asked: proposal }), TYPING_PAUSE);
      return { stop: () => clearTimeout(timer) };
    });
  }
  const ask = route => page.watch({ method: 'PUT', path: '/v1/muster/acl/' + route, body: state.asked, needs, every: 30000, asOf: draft.stored?.ModifyIndex });
  const feed = ask('review');
  // Even a rule that loses nothing on its own may outrank one in a holder's other policies.
  const changed = draft.stored && state.asked.Rules !== fieldsOf(draft.stored).Rules;
  const impact = changed && feed.data && !feed.data.Invalid ? ask('impact') : null;
  const answered = [feed, impact].every(one => !one || one.loaded || one.failure);
  if (answered || !state.shown) state.shown = { feed, impact };
  const current = answered && !typing;
  return { ...state.shown, current, ready: current && feed.loaded && !feed.data.Invalid };
}

function lineButton(line) {
  const select = () => {
    const area = document.getElementById('rules');
    const lines = area.value.split('\n');
    const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
    area.focus();
    area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  };
  return line > 0 && button(`Line ${line}`, select, { class: 'link' });
}

function items(all, show) {
  return h('ul.plain', all.slice(0, MAX_ITEMS).map(item => h('li', show(item))), all.length > MAX_ITEMS && h('li.quiet', `and ${all.length - MAX_ITEMS} more`));
}

function report({ Invalid, Warnings = [], Findings = [], Changes = [], NotCompared }, impact, draft, api) {
  if (Invalid) return notice('bad', h('strong', 'These rules cannot be read.'), ' ', lineButton(Invalid.Line), ' ', Invalid.Cause);
  const finding = f => [badge('warning', f.Fault), ' ', lineButton(f.Line), ' ', f.Problem, h('p.quiet', f.Remedy)];
  const change = c => [
    badge(c.Gained ? 'gains' : 'loses'), ' ', c.Permissions.map((permission, i) => [i > 0 && ', ', h('code', permission)]),
    subject(c.Example, c.Permissions[0]) && [', for example', subject(c.Example, c.Permissions[0])],
    h('p.quiet', 'Before: ', cite(c.Old)), h('p.quiet', 'After: ', cite(c.New)),
  ];
  const unchanged = draft.fields.Rules === draft.base.Rules ? 'Edit the rules to see what would change.' : 'None for a token that holds only this policy.';
  return [
    h('h3', 'Would break'),
    h('div', impact ? contents(impact, broken) : h('p.quiet', draft.stored ? 'Nothing, since the rules are as they were.' : UNSTORED[api])),
    h('h3', 'Gains and losses'),
    NotCompared ? notice('warn', `Not compared: ${NotCompared}.`) : Changes.length ? items(Changes, change) : h('p.quiet', unchanged),
    h('h3', 'Lint'),
    Findings.length ? items(Findings, finding) : !Warnings.length && h('p.quiet', 'No findings.'),
    Warnings.length > 0 && items(Warnings, text => [badge('warning'), ' ', text]),
  ];
}

function broken(tokens) {
  const hit = tokens.filter(token => token.Count > 0);
  const unsure = tokens.filter(token => !token.Count && !token.Complete).length;
  const uses = token => [
    tokenLink(token.AccessorID, token.Description), ` would lose ${count(token.Count, 'recorded use')}:`,
    h('ul', token.Broken.map(v => h('li', phrase(v))), token.Count > token.Broken.length && h('li', '…')),
  ];
  return [
    hit.length ? notice('bad', items(hit, uses)) : h('p.quiet', tokens.length ? `Nothing in the recorded use of its ${count(tokens.length, 'holder')}.` : 'Nothing, since no token holds it here.'),
    unsure > 0 && h('p', badge('unknown'), ` The use of ${count(unsure, 'holder')} is not on record, or only in part.`),
  ];
}
