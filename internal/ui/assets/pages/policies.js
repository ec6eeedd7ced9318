// Policies, and the editor that reviews a change as it is typed.

import { toolbar } from '../action.js';
import { all, APIS, session } from '../api.js';
import { h } from '../dom.js';
import { draftOf, editing } from '../draft.js';
import { address, link, to } from '../links.js';
import { box, contents, notice } from '../panel.js';
import { datacenterNames } from '../shell.js';
import { button, codeEditor, facts, field, form, heading, input } from '../widgets.js';
import { API_NAMES, isBuiltin, listPage, policyPath, policyWritePath, putPolicy, saving, watchACL, watchList } from './grants.js';
import { broken, deletion, saveJudged } from './impact.js';
import { gainsAndLosses, lint } from './review.js';

export const routes = [
  ['policies', policies],
  ...APIS.map(api => [`new-policy/(${api})`, policy, api]),
  ...APIS.map(api => [`policies/(${api})/(.+)`, policy, api]),
];

const TYPING_PAUSE = 350;
const needs = [all('acl:read')];
const EXAMPLES = { consul: 'key_prefix "app/" { policy = "read" }', nomad: 'namespace "default" { policy = "read" }' };
const UNSTORED = { consul: 'Nothing, since no token holds it yet.', nomad: 'This is judged when you save, since a token may already name this policy.' };

function policies(page) {
  return listPage(page, 'Policies', 'policy', watchList, api => ({
    columns: { Policy: policy => link(address.policy(api, policy.Name), policy.Name), Description: policy => policy.Description },
  }));
}

const fieldsOf = policy => ({ Name: policy?.Name ?? '', Description: policy?.Description ?? '', Rules: (policy?.Rules ?? '').replace(/\r\n?/g, '\n') });

// Without a name, the policy is a new one.
function policy(page, api, name) {
  const top = heading(name ?? `New ${API_NAMES[api]} policy`, { under: [link(to('policies'), 'Policies'), name && ` · ${API_NAMES[api]}'s API`] });
  const feed = name && watchACL(page, api, policyPath(api, name));
  const draft = draftOf(page, feed, fieldsOf);
  if (feed && !feed.data && !draft.edited) return [top, box('Policy', contents(feed, () => null, 'There is no such policy.'))];

  const review = reviewOf(page, { Dialect: api, Name: name ?? '', Rules: draft.fields.Rules }, draft);
  return [top, h('div.columns',
    box('Policy', editing(page, feed, fieldsOf, () => editor(page, api, draft, review))),
    h('section.panel.review', { 'aria-label': 'Review', 'aria-busy': String(!review.current) }, h('h2', 'Before you save'),
      api === 'consul' && draft.stored && elsewhere(page, draft.stored),
      contents(review.feed, result => report(result, review.impact, draft, api))))];
}

function editor(page, api, draft, review) {
  const { stored, fields } = draft;
  const builtin = isBuiltin(draft.last?.ID);
  return form('', () => save(page, api, draft),
    stored && scope(stored),
    !draft.feed && field('Name', input(fields.Name, Name => draft.set({ Name }), { required: true, autofocus: true })),
    field('Description', input(fields.Description, Description => draft.set({ Description }))),
    builtin && notice('plain', 'This policy is built in. Its rules cannot be changed, and it cannot be deleted.'),
    codeEditor('Rules', fields.Rules, Rules => draft.set({ Rules }), { id: 'rules', placeholder: EXAMPLES[api], readonly: builtin }),
    toolbar(page,
      saving(api, draft, !draft.edited || review.invalid),
      stored && !builtin && deletion(page, {
        api, path: policyWritePath(api, stored), row: stored, edit: { Name: stored.Name }, datacenters: stored.Datacenters, list: 'policies',
        what: 'the policy ' + stored.Name, effect: 'Its tokens and roles will lose its rules.',
      })));
}

// withLineEnds returns edited rules with the line ends of the stored ones, which a text area does not keep.
function withLineEnds(rules, policy) {
  if (policy && rules === fieldsOf(policy).Rules) return policy.Rules;
  return policy?.Rules.includes('\r\n') ? rules.replaceAll('\n', '\r\n') : rules;
}

function save(page, api, draft) {
  const editOf = ({ Name, Rules }) => {
    const changesRights = draft.stored ? Rules !== fieldsOf(draft.stored).Rules : api === 'nomad';
    return changesRights ? { Dialect: api, Name, Rules, Create: !draft.stored } : null;
  };
  const write = async (fields, version) => {
    // A policy that is created again keeps its Datacenters and JobACL.
    await putPolicy(api, { ...draft.last, ...fields, ID: version ? draft.last.ID : undefined, Rules: withLineEnds(fields.Rules, draft.last) }, version);
    if (!draft.feed) page.go(address.policy(api, fields.Name));
  };
  saveJudged(page, draft, { editOf, write, datacenters: draft.last?.Datacenters });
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

// reviewOf has the agent review the rules once typing pauses. The last review stays in view until the next has come.
// A save does not rely on it.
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
  return { ...state.shown, current, invalid: current && Boolean(feed.data?.Invalid) };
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

function report(result, impact, draft, api) {
  const { Invalid } = result;
  if (Invalid) return notice('bad', h('strong', 'These rules cannot be read.'), ' ', lineButton(Invalid.Line), ' ', Invalid.Cause);
  return [
    h('h3', 'Would break'),
    h('div', impact ? contents(impact, broken) : h('p.quiet', draft.stored ? 'Nothing, since the rules are as they were.' : UNSTORED[api])),
    gainsAndLosses(result, draft.fields.Rules === draft.base.Rules ? 'Edit the rules to see what would change.' : undefined),
    lint(result, lineButton),
  ];
}
