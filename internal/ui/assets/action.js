// An action is a button that changes something. It says beforehand if the token may not.

import { either } from './api.js';
import { ask, finish } from './dialog.js';
import { h } from './dom.js';
import { forbidden } from './panel.js';
import { button, submit } from './widgets.js';

// The settings of an action:
//   label     on the button
//   name      for a screen reader, if the label alone does not say what it acts on
//   what      ends "This token may not …"; by default the name or label in lower case
//   api       whose permissions it needs
//   needs     as Permits.lacks takes them
//   tone      'primary' or 'danger'
//   disabled  there is nothing to do
// and one of:
//   href      it leads to a page with a form
//   submits   it submits the form that it is in
//   title     it asks first, with these settings for dialog.js. They are kept as they were at the click, so it acts on what the user saw.
//   run       alone, it acts at once
export function action(page, settings) {
  const { label, name, tone, disabled, href, submits, title } = settings;
  const props = { 'aria-label': name, class: tone, disabled };
  const lacks = lacksOf(page, settings);
  if (lacks.length) {
    const explain = () => ask(page, { title: 'Not allowed', body: () => forbidden(whatOf(settings), lacks) });
    return button(label, explain, { 'aria-label': name, class: 'locked', title: 'Not allowed. Missing: ' + lacks.map(need => need.Permission).join(', ') });
  }
  if (href) return h('a.button', { ...props, href }, label);
  if (submits) return submit(label, props);
  if (title) return button(label, () => ask(page, { confirm: label, ...settings }), props);
  return button(label, () => runAtOnce(page, settings), props);
}

// toolbar shows actions in a row, and below them what the token lacks for any. It leaves out those that are false or null.
export function toolbar(page, ...list) {
  const actions = list.filter(Boolean);
  const refused = actions.filter(settings => lacksOf(page, settings).length > 0);
  const what = new Intl.ListFormat('en', { type: 'disjunction' }).format(refused.map(whatOf));
  return h('div.toolbar',
    h('div.actions', actions.map(settings => action(page, settings))),
    refused.length > 0 && forbidden(what, refused.flatMap(settings => lacksOf(page, settings))));
}

const lacksOf = (page, { api = either(), needs = [] }) => page.permits.lacks(api, needs);

function whatOf({ label, name = label, what }) {
  return what ?? name[0].toLowerCase() + name.slice(1);
}

function runAtOnce(page, { label, name = label, run }) {
  page.task('action ' + name).run(() => run({}).then(result => finish(page, result), failure => ask(page, { title: name, failure })));
}
