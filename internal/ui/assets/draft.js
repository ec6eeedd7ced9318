// A draft is a user's edit of something stored, which others may change meanwhile.

import { Failure } from './api.js';
import { h } from './dom.js';
import { notice } from './panel.js';
import { button } from './widgets.js';

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

// draftOf returns the page's draft. fieldsOf picks what can be edited from the feed's data, which
// is null for what does not exist. Without a feed, the draft is of something new.
export function draftOf(page, feed, fieldsOf) {
  const draft = (page.state.draft ??= new Draft(page));
  Object.assign(draft, { feed, fieldsOf });
  draft.follow();
  page.unsaved = draft.edited;
  return draft;
}

class Draft {
  fields; // as edited
  base; // as they were stored when the edit began
  version; // the ModifyIndex of base

  constructor(page) {
    this.page = page;
  }

  get edited() {
    return !same(this.fields, this.base);
  }

  get stored() {
    return this.feed?.data ?? null;
  }

  get overtaken() {
    return this.version !== (this.stored?.ModifyIndex ?? 0);
  }

  // follow takes up a stored change, unless that would lose an edit or hide another's.
  follow() {
    const theirs = this.fieldsOf(this.stored);
    if (!this.overtaken) return;
    if (!this.edited) this.fields = theirs;
    if (same(theirs, this.fields) || same(theirs, this.base)) this.#rebase();
  }

  #rebase() {
    [this.base, this.version] = [this.fieldsOf(this.stored), this.stored?.ModifyIndex ?? 0];
  }

  set(fields) {
    this.fields = { ...this.fields, ...fields };
    this.page.task('save').outcome = null;
    this.page.redraw();
  }

  // save looks once more for another's change, and then calls write, which returns false if it met one.
  save(write) {
    this.page.task('save').run(async () => {
      const fields = this.fields;
      await this.feed?.refresh();
      if (this.feed?.failure) throw this.feed.failure;
      this.follow();
      const saved = !this.overtaken && (await write(fields)) !== false;
      if (saved) this.base = fields;
      await this.feed?.refresh();
      if (!saved) throw new Failure('Nothing was saved: someone else has changed this.');
      return 'Saved.';
    });
  }

  // conflict offers the choice between the two versions. show draws the stored one.
  conflict(show) {
    if (!this.overtaken || this.page.task('save').busy) return null;
    const settle = fields => () => {
      this.#rebase();
      this.page.task('save').failure = null;
      this.set(fields);
    };
    const theirs = this.fieldsOf(this.stored);
    return notice('warn',
      h('p', h('strong', `Someone else has ${this.stored ? 'changed' : 'deleted'} this since you began.`), this.stored && ' It is now:'),
      this.stored && show(theirs),
      h('div.actions', button('Take theirs', settle(theirs)), button('Keep mine', settle(this.fields))));
  }
}
