// A dialog asks before an action, and shows its failure beside its button. An announcement says that one has succeeded.

import { h } from './dom.js';
import { guarded, outcome } from './panel.js';
import { button, form } from './widgets.js';

const ANNOUNCEMENT_TIME = 6000;

// ask opens a dialog. The functions get the values of its fields, and `body` and `ready` are called at each drawing, so they may watch feeds.
//   title    the question
//   fields   the fields' first values
//   body     (fields, set) => what to show
//   confirm  the label of the button, or a function that returns it
//   tone     'danger' if it destroys something
//   ready    false while the button must not be pressed
//   run      does the work. It returns the text to announce, or the settings of a dialog to show next. Without it, the dialog only tells.
export function ask(page, settings) {
  page.dialog = { fields: {}, body: () => null, ready: () => true, ...settings, busy: false, failure: settings.failure ?? null };
  page.redraw();
}

// finish shows how an action ended.
export function finish(page, result) {
  page.refresh();
  if (result?.title) ask(page, result);
  else if (result) announce(page, result);
}

export function dialogOf(page) {
  const dialog = page.dialog;
  if (!dialog) return null;
  const { title, fields, tone, run } = dialog;
  const set = changed => {
    dialog.fields = { ...dialog.fields, ...changed };
    page.redraw();
  };
  const close = () => {
    dialog.element?.close(); // which gives the focus back
    if (page.dialog === dialog) page.dialog = null;
    page.redraw();
  };
  const ready = Boolean(run) && !dialog.busy && dialog.ready(fields);
  const proceed = async () => {
    if (!ready || dialog.busy) return;
    Object.assign(dialog, { busy: true, failure: null });
    page.redraw();
    try {
      const result = await run(fields);
      close();
      finish(page, result);
    } catch (failure) {
      Object.assign(dialog, { busy: false, failure });
      if (page.dialog !== dialog) ask(page, { title, failure });
      page.refresh();
      page.redraw();
    }
  };
  const mounted = element => {
    dialog.element = element;
    element.showModal();
  };
  const label = typeof dialog.confirm === 'function' ? dialog.confirm(fields) : dialog.confirm;
  // Enter must not destroy anything unless the user has moved to that button.
  const confirm = tone === 'danger'
    ? button(label, proceed, { class: 'danger', 'aria-disabled': String(!ready) })
    : h('button.primary', { type: 'submit', 'aria-disabled': String(!ready) }, label);
  return h('dialog', { key: dialog, 'aria-label': title, mounted, onclose: close },
    form('', () => tone === 'danger' || proceed(),
      h('h2', title),
      h('div', guarded(() => dialog.body(fields, set))),
      h('div.actions', button(run ? 'Cancel' : 'Close', close), run && confirm),
      outcome(dialog)));
}

// An announcement outlasts a change of page, since a deletion leaves the page of what it deleted.
let announced = null;

export function announce(page, text) {
  const own = (announced = { text });
  page.redraw();
  setTimeout(() => {
    if (announced === own) announced = null;
    page.redraw();
  }, ANNOUNCEMENT_TIME);
}

export const announcement = () => h('div.announcement', { role: 'status' }, announced && h('p', announced.text));
