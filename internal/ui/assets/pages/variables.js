// Nomad's variables. Their values are secrets, so each is drawn only when asked for.

import { toolbar } from '../action.js';
import { all, Failure, path, send } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { editing } from '../draft.js';
import { address, link, to } from '../links.js';
import { box, notice, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { button, count, facts, field, form, heading, input, textArea, when } from '../widgets.js';

export const routes = [
  ['variables', variables, 'nomad'],
  ['variable/(.+)', variable, 'nomad'],
  ['new-variable', newVariable, 'nomad'],
];

const route = name => '/v1/var/' + name.split('/').map(part => path`${part}`).join('/');
const need = (capability, name, namespace) => ({ Permission: 'nomad.variables:' + capability, Name: namespace, Path: name });

function variables(page) {
  const feed = page.watch({ api: 'nomad', path: '/v1/vars', query: { namespace: '*' }, needs: [all('nomad.variables:list')] });
  const columns = {
    Path: row => link(address.variable(row.Path, row.Namespace), row.Path),
    Namespace: row => h('span.name', row.Namespace),
    Changed: row => when(row.ModifyTime),
  };
  return [
    heading('Variables', { actions: [filterBox(page, 'Filter variables'), h('a.button.primary', { href: to('new-variable') }, 'New variable')] }),
    panel('In all namespaces', feed, () => table(page, { name: 'variables', feed, columns, none: 'There are no variables yet.' })),
  ];
}

// write returns false if the variable is no longer at that version.
async function write(method, name, namespace, version, body) {
  const response = await send({ api: 'nomad', method, path: route(name), query: { namespace, cas: version }, body, accept: [409] });
  if (response.ok) return true;
  const { ModifyIndex, Conflict } = await response.json();
  if (ModifyIndex === version) throw new Failure(Conflict);
  return false;
}

function variable(page, name) {
  const namespace = page.params.namespace ?? 'default';
  const feed = page.watch({ api: 'nomad', path: route(name), query: { namespace }, needs: [need('read', name, namespace)] });
  const save = ({ Item }, version) => write('PUT', name, namespace, version, { Items: Item });
  const remove = ({ Items, ModifyIndex }) => ({
    label: 'Delete', what: 'delete it', tone: 'danger', api: 'nomad', needs: [need('destroy', name, namespace)], title: `Delete the variable ${name}?`,
    body: () => h('p', `In the namespace ${namespace}. Its ${count(Object.keys(Items).length, 'item')} will be lost: ${Object.keys(Items).join(', ')}.`),
    run: async () => {
      if (!(await write('DELETE', name, namespace, ModifyIndex))) throw new Failure('Nothing was deleted: someone else has changed this.');
      page.go(to('variables'));
      return `Deleted ${name}.`;
    },
  });
  const edit = draft => form('', () => draft.save(save),
    facts({ Changed: draft.stored && when(draft.stored.ModifyTime) }),
    draft.stored?.Lock && notice('warn', 'A lock is held on it, so only the holder can change it.'),
    items(page, draft),
    toolbar(page,
      { label: 'Save', what: 'change it', submits: true, disabled: !draft.edited || isEmpty(draft), api: 'nomad', needs: [need('write', name, namespace)] },
      draft.stored && remove(draft.stored)));
  return [
    heading(name, { under: [link(to('variables'), 'Variables'), ` · namespace ${namespace}`] }),
    box('Variable', editing(page, feed, stored => ({ Item: stored?.Items ?? {} }), edit, 'There is no such variable.')),
  ];
}

function newVariable(page) {
  const create = async ({ Path, Namespace, Item }) => {
    if (!(await write('PUT', Path, Namespace, 0, { Items: Item }))) return false;
    page.go(address.variable(Path, Namespace));
    return true;
  };
  const edit = draft => {
    const { Path, Namespace } = draft.fields;
    return form('', () => draft.save(create),
      h('div.row',
        field('Path', input(Path, Path => draft.set({ Path }), { required: true, autofocus: true, size: 40, placeholder: 'nomad/jobs/shop' })),
        field('Namespace', input(Namespace, Namespace => draft.set({ Namespace }), { required: true }))),
      items(page, draft),
      toolbar(page, { label: 'Create', what: 'write that path', submits: true, disabled: isEmpty(draft), api: 'nomad', needs: Path ? [need('write', Path, Namespace)] : [] }));
  };
  return [
    heading('New variable', { under: link(to('variables'), 'Variables') }),
    box('Variable', editing(page, null, () => ({ Path: '', Namespace: 'default', Item: {} }), edit)),
  ];
}

const isEmpty = draft => !Object.keys(draft.fields.Item).length;

function items(page, draft) {
  const shown = (page.state.shown ??= new Set());
  const put = (name, value) => draft.set({ Item: { ...draft.fields.Item, [name]: value } });
  const drop = name => draft.set({ Item: Object.fromEntries(Object.entries(draft.fields.Item).filter(([other]) => other !== name)) });
  const toggle = name => {
    if (!shown.delete(name)) shown.add(name);
    page.redraw();
  };
  const item = ([name, value]) => {
    const text = value.replace(/\r\n?/g, '\n'); // as a text area makes it
    const hadCRLF = Object.hasOwn(draft.base.Item, name) && draft.base.Item[name].includes('\r\n');
    const change = text => put(name, hadCRLF ? text.replaceAll('\n', '\r\n') : text);
    const verb = shown.has(name) ? 'Hide' : 'Show';
    return h('div.item', { key: name },
      field(name, shown.has(name) ? textArea(text, change, { rows: Math.min(text.split('\n').length, 12) }) : h('input', { value: '••••••••', disabled: true })),
      h('div.actions', button(verb, () => toggle(name), { 'aria-label': `${verb} ${name}` }), button('Remove', () => drop(name), { 'aria-label': 'Remove ' + name })));
  };
  const exists = name => Object.hasOwn(draft.fields.Item, name);
  const add = () => ask(page, {
    title: 'Add an item', confirm: 'Add', fields: { name: '', value: '' },
    body: ({ name, value }, set) => [
      field('Name', input(name, name => set({ name }), { required: true })),
      field('Value', textArea(value, value => set({ value }), { rows: 4 })),
      exists(name) && notice('warn', 'The variable has an item of that name.'),
    ],
    ready: ({ name }) => !exists(name),
    run: async ({ name, value }) => put(name, value),
  });
  return [
    h('div', isEmpty(draft) ? h('p.empty', 'A variable needs at least one item.') : Object.entries(draft.fields.Item).map(item)),
    h('div.actions', button('Add an item', add), draft.edited && draft.stored && h('span.quiet', 'Not saved yet.')),
  ];
}
