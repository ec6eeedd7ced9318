// Applies a denial's fix to a policy, in one dialog that shows the change and its review.

import { all, call, Failure, has, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short } from '../links.js';
import { contents, notice } from '../panel.js';
import { needOf, phrase } from '../rules.js';
import { choice, count, field, input } from '../widgets.js';
import { API_NAMES, policyPath, putPolicy, watchACL } from './grants.js';
import { judgementOf, wouldBreak, writesACLs } from './impact.js';
import { gainsAndLosses, lint } from './review.js';

const CONTEXT = 2; // lines shown on each side of a change
const NOMAD_ANONYMOUS = 'anonymous'; // the accessor of a request to Nomad's API with no token, and the name of its policy
const needs = [all('acl:read')];

const keyOf = ({ Dialect, Name }) => JSON.stringify({ Dialect, Name });

// fixAction returns the action that gives the token what a check of a decision lacked.
export function fixAction(page, check, accessor) {
  let shown; // the plan as it was last drawn, which is what the user confirms
  return {
    label: 'Apply the fix…',
    what: 'apply the fix',
    needs: writesACLs,
    tone: 'primary',
    title: 'Apply the fix to a policy',
    confirm: 'Apply',
    fields: { policy: '', name: accessor === NOMAD_ANONYMOUS ? NOMAD_ANONYMOUS : 'for-' + short(accessor) },
    ready: fields => (shown = planOf(page, check, accessor, fields)).ready,
    body: (fields, set) => [h('p', 'To allow ', phrase(check), '.'), contents(shown.feed, () => describe(shown, fields, set), 'The token is not stored any more.')],
    run: () => (shown.isNew ? create(shown) : amend(shown)),
  };
}

function planOf(page, check, accessor, fields) {
  const body = { Need: needOf(check), Policy: fields.policy ? JSON.parse(fields.policy) : undefined };
  const feed = page.watch({ method: 'PUT', path: path`/v1/muster/acl/fix/${accessor}`, body, needs, every: 3000 });
  const holder = page.watch({ path: path`/v1/muster/acl/holder/${accessor}`, needs, every: 30000 }).data;
  const fix = holder && feed.data;
  const plan = { feed, fix, holder, accessor, ready: false };
  if (!fix || fix.Impossible || !has(fix.Policy.Dialect)) return plan;

  const [api, isNew] = [fix.Policy.Dialect, !fix.Policy.Name];
  const name = fix.Policy.Name || fields.name.trim();
  const stored = isNew ? null : watchACL(page, api, policyPath(api, name));
  const asOf = stored?.data?.ModifyIndex;
  const review = page.watch({ method: 'PUT', path: '/v1/muster/acl/review', body: { ...fix.Policy, Rules: fix.After }, needs, every: 30000, asOf });
  // A Nomad token may name a policy before it exists, so a new one there may have holders.
  const isUnheld = isNew && (api === 'consul' || !name);
  const judgement = isUnheld ? { holders: [], unjudged: [] } : judgementOf(page, { Dialect: api, Name: name, Rules: fix.After, Create: isNew }, stored?.data?.Datacenters, asOf);
  const isCurrent = isNew ? name !== '' : stored.data?.Rules === fix.Before;
  return { ...plan, api, isNew, name, stored, review, judgement, ready: isCurrent && review.loaded && judgement !== null };
}

function describe(plan, fields, set) {
  const { fix, holder, accessor } = plan;
  if (!fix) return null;
  const label = ({ Dialect, Name }) => (Dialect === holder.API ? Name : `${Name} (of ${API_NAMES[Dialect]}'s API)`);
  const options = [...fix.Choices.map(policy => [keyOf(policy), label(policy)]), [keyOf({ Dialect: holder.API, Name: '' }), 'A new policy for this token']];
  const mounted = select => select.focus(); // each choice is a new feed, and so a new element
  return [
    field('Policy', choice(keyOf(fix.Policy), policy => set({ policy }), options, { mounted })),
    !fix.Choices.length && h('p.quiet', 'The token holds no policy that can take the rule. Built-in policies and identities cannot be edited.'),
    plan.isNew && field('Name', input(fields.name, name => set({ name }), { required: true, readonly: accessor === NOMAD_ANONYMOUS })),
    plan.review ? reviewed(plan) : impossible(fix, accessor),
  ];
}

function impossible({ Policy: { Dialect, Name }, Impossible }, accessor) {
  if (!Impossible) return notice('warn', `That policy is of ${API_NAMES[Dialect]}'s API, which the console cannot reach from here.`);
  return notice('warn', h('strong', 'There is no safe edit:'), ` ${Impossible}. `,
    Name ? link(address.policy(Dialect, Name), 'Open the policy in the editor') : link(address.token(accessor), 'Open the token'));
}

function reviewed({ fix, accessor, isNew, stored, review, judgement }) {
  const others = judgement?.holders.filter(holder => holder.AccessorID !== accessor).length;
  const isAlone = isNew && judgement?.holders.length === 0 && !judgement.failure;
  const hasFindings = result => result.Findings?.length > 0 || result.Warnings?.length > 0;
  return h('div.contents',
    stored && !stored.data && contents(stored, () => null, 'The policy has been deleted.'),
    h('h3', 'The change'),
    difference(fix.Before, fix.After),
    judgement && !judgement.failure && (others > 0
      ? notice('warn', `${count(others, 'other token holds', 'other tokens hold')} this policy, and will get the same change.`)
      : h('p.quiet', isNew ? 'The policy is created, and added to this token only.' : 'No other token holds this policy here.')),
    contents(review, result => [gainsAndLosses(result), hasFindings(result) && lint(result, line => line > 0 && `Line ${line}:`)]),
    isAlone ? [h('h3', 'Would break'), h('p.quiet', 'Nothing: the token keeps every right that it has.')] : wouldBreak(judgement));
}

// alignLines pairs the lines of two texts, of which the second only changes and adds lines.
function alignLines(before, after) {
  const [old, now] = [before, after].map(text => (text ? text.replace(/\r?\n$/, '').split(/\r?\n/) : []));
  const lines = [];
  let next = 0; // in old
  now.forEach((text, at) => {
    const surplus = now.length - at - (old.length - next);
    const isKept = text === old[next];
    const isInserted = !isKept && surplus > 0 && (next === old.length || now.slice(at + 1, at + 1 + surplus).includes(old[next]));
    if (!isKept && !isInserted) lines.push({ tag: 'del', text: old[next], mark: '−' });
    lines.push(isKept ? { tag: 'span', text, mark: at + 1 } : { tag: 'ins', text, mark: '+' });
    if (!isInserted) next++;
  });
  return [...lines, ...old.slice(next).map(text => ({ tag: 'del', text, mark: '−' }))];
}

function difference(before, after) {
  const lines = alignLines(before, after);
  const isShown = at => lines.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(line => line.tag !== 'span');
  const show = ({ tag, text, mark }, at) => {
    if (isShown(at)) return [h(tag + '.line', { 'data-line': mark }, text + '\n')];
    return at === 0 || isShown(at - 1) ? [h('span.line.quiet', '…')] : [];
  };
  return h('pre.listing.amendment', lines.flatMap(show));
}

async function amend({ api, name, stored, fix }) {
  await putPolicy(api, { ...stored.data, Rules: fix.After }, stored.data.ModifyIndex);
  return `Saved the policy ${name}.`;
}

async function create({ api, name, fix, accessor }) {
  const route = path`/v1/acl/token/${accessor}`;
  const token = accessor !== NOMAD_ANONYMOUS && (await call({ api, path: route, query: { redact: true } }));
  await putPolicy(api, { Name: name, Rules: fix.After }, 0);
  if (!token) return `Created the policy ${name}.`;
  const Policies = [...(token.Policies ?? []), api === 'nomad' ? name : { Name: name }];
  await call({ api, method: 'PUT', path: route, query: { cas: token.ModifyIndex }, body: { ...token, SecretID: undefined, Policies } }).catch(failure => {
    throw new Failure(`The policy ${name} was created, but not added to the token: add it on the token's page. ${failure.message}`);
  });
  return `Created the policy ${name}, and added it to the token.`;
}
