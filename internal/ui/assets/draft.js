// A draft is a user's edit of something stored, which others may change meanwhile.

import { Failure, session } from './api.js';
import { h } from './dom.js';
import { merge, same } from './merge.js';
import { caveats, contents, guarded, notice, outcome } from './panel.js';
import { button } from './widgets.js';

const ASIDE = 'muster-draft';

// editing calls show with the page's draft, for as long as something is stored or typed. So a form outlasts a deletion and the token's end.
// fieldsOf picks what can be edited from the feed's data, which is null for what does not exist. Its keys are the fields' labels.
// Without a feed, the draft is of something new.
export function editing(page, feed, fieldsOf, show, absent) {
  const draft = draftOf(page, feed, fieldsOf);
  if (feed && !feed.data && !draft.edited) return contents(feed, () => null, absent);
  return [feed ? caveats(feed) : null, h('div.contents', draft.conflict(), guarded(() => show(draft)), outcome(page.task('save')))];
}

// draftOf returns the page's draft, for a view that needs it outside editing.
export function draftOf(page, feed, fieldsOf) {
  const draft = (page.state.draft ??= new Draft(page, fieldsOf(null)));
  Object.assign(draft, { feed, fieldsOf });
  draft.follow();
  page.unsaved = draft.edited;
  return draft;
}

export const hasDraftAside = () => sessionStorage.getItem(ASIDE) !== null;

export const forgetDraft = () => sessionStorage.removeItem(ASIDE);

class Draft {
  fields; // as edited
  base; // as they were stored when the edit began
  version = 0; // the ModifyIndex of base, for check-and-set; 0 if there was nothing
  stored = null; // as last read; null if there is nothing
  last = null; // the same, but it outlasts a deletion

  constructor(page, empty) {
    this.page = page;
    this.fields = this.base = empty;
    const aside = JSON.parse(sessionStorage.getItem(ASIDE));
    if (aside?.place !== this.#place) return;
    Object.assign(this, aside.draft);
    forgetDraft();
  }

  get #place() {
    return JSON.stringify([session.datacenter, this.page.params.namespace ?? 'default', this.page.path]);
  }

  // putAside keeps the draft in the tab while the user signs in. It returns false if there is no room.
  putAside() {
    const { fields, base, version } = this;
    try {
      sessionStorage.setItem(ASIDE, JSON.stringify({ place: this.#place, draft: { fields, base, version } }));
      return true;
    } catch {
      return false;
    }
  }

  get edited() {
    return !same(this.fields, this.base);
  }

  get overtaken() {
    return Boolean(this.feed?.loaded) && this.version !== (this.stored?.ModifyIndex ?? 0);
  }

  // follow takes up a stored change, unless it is a deletion or touches what the user has edited.
  follow() {
    if (this.feed?.loaded) this.stored = this.feed.data;
    this.last = this.stored ?? this.last;
    if (!this.overtaken) return;
    const { fields, conflicts } = this.#merged();
    if (!this.edited || (this.stored && !conflicts.length)) this.#rebase(fields);
  }

  #merged() {
    return merge(this.base, this.fields, this.fieldsOf(this.stored));
  }

  #rebase(fields) {
    Object.assign(this, { fields, base: this.fieldsOf(this.stored), version: this.stored?.ModifyIndex ?? 0 });
  }

  set(fields) {
    this.fields = { ...this.fields, ...fields };
    this.page.task('save').outcome = null;
    this.page.redraw();
  }

  // save is commit as the page's task, whose outcome shows below the form.
  save(write) {
    this.page.task('save').run(() => this.commit(write));
  }

  // commit calls write with the fields and the version for its check-and-set. If that is out of date,
  // write returns false or throws a Failure with the code 'changed'.
  async commit(write) {
    if (this.feed && !this.feed.loaded) await this.feed.refresh();
    if (this.feed && !this.feed.loaded) throw this.feed.failure;
    this.follow();
    const { fields, version } = this;
    const refused = failure => (failure.code === 'changed' ? false : Promise.reject(failure));
    const saved = !this.overtaken && (await write(fields, version).catch(refused)) !== false;
    if (saved) this.base = fields;
    await this.feed?.refresh();
    if (!saved) throw new Failure(`Nothing was saved: ${this.feed ? 'someone else has changed this' : 'that name exists already'}.`);
    return 'Saved.';
  }

  // conflict offers the choice between the two versions of what both have changed. Their other changes are kept either way.
  conflict() {
    if (!this.overtaken || this.page.task('save').busy) return null;
    const settle = fields => () => {
      this.#rebase(fields);
      this.page.task('save').failure = null;
      this.page.redraw();
    };
    const { fields, conflicts } = this.#merged();
    const theirs = this.fieldsOf(this.stored);
    if (!this.stored) {
      return notice('warn', h('p', h('strong', 'Someone else has deleted this since you began.'), ' Saving yours would create it again.'),
        h('div.actions', button('Take theirs', settle(theirs)), button('Keep mine', settle(this.fields))));
    }
    return notice('warn',
      h('p', h('strong', 'Someone else has changed this since you began.')),
      conflicts.map(({ path, theirs }) => h('div', h('p', `${path.join(' ')} is now`, theirs === undefined ? ' removed.' : ':'), theirs !== undefined && h('pre.output', theirs ?? '(not text)'))),
      h('div.actions', button('Take theirs', settle(merge(this.base, theirs, this.fields).fields)), button('Keep mine', settle(fields))));
  }
}
