// What a change to a policy, role or token would break. Every save and deletion of one goes through here.

import { all, call, session } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { to, tokenLink } from '../links.js';
import { same } from '../merge.js';
import { notice } from '../panel.js';
import { phrase } from '../rules.js';
import { count, number } from '../widgets.js';

const MAX_ITEMS = 50; // in each list of a review
const FIRST_USES = 3; // of a holder, shown unasked
const MAX_NAMED = 8; // holders whose use is not on record

export const writesACLs = [all('acl:write')];

export function items(all, show) {
  return h('ul.plain', all.slice(0, MAX_ITEMS).map(item => h('li', show(item))), all.length > MAX_ITEMS && h('li.quiet', `and ${all.length - MAX_ITEMS} more`));
}

// judge returns a judgement: the `holders` that an edit bears on, the datacenters that are `unjudged`, or else a `failure`.
// An edit is what /v1/muster/acl/impact takes. `datacenters` are those in which its object applies, if not all.
async function judge(edit, datacenters) {
  try {
    const [holders, names] = await Promise.all([
      call({ method: 'PUT', path: '/v1/muster/acl/impact', body: edit }, AbortSignal.timeout(30000)),
      edit.Dialect === 'consul' ? call({ api: 'consul', path: '/v1/catalog/datacenters', home: true }) : [],
    ]);
    const here = session.datacenter || names[0];
    return { holders, unjudged: (datacenters ?? names).filter(name => name !== here) };
  } catch (failure) {
    return { holders: [], unjudged: [], failure };
  }
}

// judgementOf is judge for a dialog. It returns null until the judgement has come. A change of asOf asks again.
export function judgementOf(page, edit, datacenters, asOf) {
  return page.keep(['judgement', edit, asOf], () => {
    const pending = { judgement: null, stop: () => null };
    judge(edit, datacenters).then(judgement => {
      pending.judgement = judgement;
      page.redraw();
    });
    return pending;
  }).judgement;
}

const isWorrying = ({ holders, unjudged, failure }) => Boolean(failure) || unjudged.length > 0 || holders.some(holder => holder.Count > 0 || holder.MayLose);

const holderLink = holder => tokenLink(holder.AccessorID, holder.Description);

function uses(holder) {
  const { Broken, Count } = holder;
  const use = v => h('li', phrase(v));
  return [
    holderLink(holder), ` would lose ${count(Count, 'recorded use')}:`,
    h('ul.uses', Broken.slice(0, FIRST_USES).map(use)),
    Count > FIRST_USES && h('details', h('summary', `and ${number(Count - FIRST_USES)} more`),
      h('ul.uses', Broken.slice(FIRST_USES).map(use), Count > Broken.length && h('li', '…'))),
  ];
}

// broken shows what the holders would lose.
export function broken(holders) {
  const hit = holders.filter(holder => holder.Count > 0);
  const unsure = holders.filter(holder => holder.MayLose && !holder.Complete);
  const own = holders.find(holder => holder.AccessorID === session.self.AccessorID && (holder.MayLose || holder.Count > 0));
  return [
    own && notice('bad', h('strong', 'This takes rights from the token that you are signed in with.'), ' You may not be able to undo it.'),
    hit.length > 0
      ? notice('bad', items(hit, uses))
      : h('p.quiet', holders.length ? `Nothing in the recorded use of its ${count(holders.length, 'holder')}.` : 'Nothing, since it changes the rights of no token here.'),
    unsure.length > 0 && notice('warn',
      `${count(unsure.length, 'holder')} would lose rights whose use is not on record, or only in part: `,
      unsure.slice(0, MAX_NAMED).map((holder, i) => [i > 0 && ', ', holderLink(holder)]),
      unsure.length > MAX_NAMED ? `, and ${unsure.length - MAX_NAMED} more.` : '.'),
  ];
}

export function wouldBreak(judgement) {
  if (!judgement) return [h('h3', 'Would break'), h('p.quiet', { 'aria-busy': 'true' }, 'Asking what would break…')];
  const { holders, unjudged, failure } = judgement;
  return [
    h('h3', 'Would break'),
    failure ? notice('bad', h('strong', 'What would break could not be judged.'), ' ', failure.message) : broken(holders),
    unjudged.length > 0 && notice('warn', `The holders and the use in ${unjudged.join(', ')} are not judged.`),
  ];
}

// A Warning stops a save until the user has seen its judgement.
class Warning extends Error {
  constructor(judgement, saving) {
    super('not saved yet');
    Object.assign(this, { judgement, saving });
  }
}

// saveJudged saves a draft, but first has exactly what it saves judged, and asks if that is worrying.
//   editOf       returns the edit that some fields make, or null if they change nobody's rights
//   datacenters  as for judge
//   write        as for Draft.commit
export function saveJudged(page, draft, { editOf, datacenters, write }) {
  const attempt = accepted => draft.commit(async (fields, version) => {
    const edit = editOf(fields);
    const saving = [edit, version];
    if (edit && !same(saving, accepted)) {
      const judgement = await judge(edit, datacenters);
      // The save would fail for the same reason.
      if (judgement.failure?.code === 'unknown-token' || judgement.failure?.status === 400) throw judgement.failure;
      if (isWorrying(judgement)) throw new Warning(judgement, saving);
    }
    return write(fields, version);
  });
  const question = warning => ({
    title: 'Save this change?',
    body: () => wouldBreak(warning.judgement),
    confirm: 'Save anyway',
    tone: 'danger',
    run: async () => save(warning.saving),
  });
  // It runs as the page's task also after a question, so that a conflict or the token's end shows beside the form.
  const save = accepted => {
    page.task('save').run(() => attempt(accepted).catch(failure => {
      if (!(failure instanceof Warning)) throw failure;
      ask(page, question(failure));
    }));
  };
  save(null);
}

// deletion returns the action that deletes a row as it was last read.
//   what     such as "the policy web"
//   effect   a sentence on what follows
//   edit     names the row for judge
//   refusal  why it cannot be deleted, if so
export function deletion(page, { api, path, row, what, effect, edit, datacenters, list, refusal }) {
  const judgement = () => judgementOf(page, { Dialect: api, ...edit, Delete: true }, datacenters);
  return {
    label: 'Delete',
    what: 'delete it',
    api,
    needs: writesACLs,
    tone: 'danger',
    title: `Delete ${what}?`,
    body: () => [h('p', effect), refusal && notice('warn', refusal), wouldBreak(judgement())],
    ready: () => !refusal && judgement() !== null,
    run: async () => {
      await call({ api, method: 'DELETE', path, query: { cas: row.ModifyIndex } });
      page.go(to(list));
      return `Deleted ${what}.`;
    },
  };
}
