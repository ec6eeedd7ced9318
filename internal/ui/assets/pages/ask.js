// "Can this token…?" and "Who can…?". The question is kept in the address.

import { about, all, either, has, isNamed, path, session } from '../api.js';
import { h } from '../dom.js';
import { link, to, tokenLink } from '../links.js';
import { box, contents, panel, pastable } from '../panel.js';
import { cite, needOf, phrase, decisionDetails } from '../rules.js';
import { table } from '../table.js';
import { badge, choice, field, form, heading, input, submit, tick } from '../widgets.js';

export const routes = [['ask', ask]];

const needs = [all('acl:read')];
const isVariable = permission => permission.startsWith('nomad.variables');

// questionOf returns the subject that the address asks about, if it does. With no name, any will do.
function questionOf({ permission, name = '', namespace, prefix }) {
  if (!permission) return null;
  if (!isNamed(permission)) return { Permission: permission };
  const Names = prefix ? 'all' : name ? undefined : 'some';
  return isVariable(permission) ? { Permission: permission, Name: namespace || 'default', Path: name, Names } : { Permission: permission, Name: name, Names };
}

function questionForm(page) {
  const asked = { permission: 'key:write', name: '', namespace: '', prefix: '', ...page.params, ...page.state.question };
  const set = name => value => page.update({ question: { ...page.state.question, [name]: value } });
  const named = isNamed(asked.permission);
  const nameLabel = isVariable(asked.permission) ? 'Path' : asked.permission.startsWith('nomad.namespace') ? 'Namespace' : 'Name';
  return form('.row', () => page.remember(asked),
    field('Permission', choice(asked.permission, set('permission'), about.Permissions.map(({ Name }) => [Name, Name]))),
    isVariable(asked.permission) && field('Namespace', input(asked.namespace, set('namespace'), { placeholder: 'default' })),
    named && field(nameLabel, input(asked.name, set('name'), { placeholder: 'any' })),
    named && tick('as a prefix', Boolean(asked.prefix), on => set('prefix')(on ? '1' : '')),
    submit('Ask'));
}

function ask(page) {
  const question = questionOf(page.params);
  return [
    heading('Who can?'),
    box('Question', questionForm(page), h('p.quiet', 'To ask "can this token…?", open it under ', link(to('tokens'), 'Tokens'), '.')),
    question && whoCan(page, question),
    question && box('Can you?', ownAnswer(page, question)),
  ];
}

function whoCan(page, question) {
  const feed = page.watch({ method: 'PUT', path: '/v1/muster/acl/who-can', body: needOf(question), needs, every: 15000 });
  const columns = {
    Token: row => h('div.wraps', tokenLink(row.AccessorID, row.Description)),
    API: row => row.API,
    Roles: row => row.Roles?.join(', ') ?? '—',
    By: row => (row.Rule && !row.JobNamespace ? cite(row) : row.Because),
  };
  return panel('Tokens that can', feed, () =>
    [h('p.headline', phrase(question)), table(page, { name: 'tokens', feed, columns, none: 'No token can.' })]);
}

// ownAnswer needs no permission.
function ownAnswer(page, question) {
  const owner = question.Permission.startsWith('nomad.') ? 'nomad' : 'consul';
  const feed = page.watch({ api: has(owner) ? owner : either(), method: 'PUT', path: '/v1/muster/acl/check', body: [needOf(question)], every: 5000 });
  return contents(feed, ([answer]) => [
    h('p.headline', badge(answer.Allowed ? 'allowed' : 'denied'), ' ', phrase(question)),
    answer.Because && h('p', `Because ${answer.Because}.`),
    answer.ToAllow && [h('h3', 'To allow it'), pastable([answer])],
  ]);
}

// canToken is the panel on a token's page. Without acl:read, a token can still ask about itself.
export function canToken(page, accessor, holder) {
  const question = questionOf(page.params);
  const answer = () => {
    if (holder.failure?.status === 403 && accessor === session.self.AccessorID) return ownAnswer(page, question);
    const feed = page.watch({ method: 'PUT', path: path`/v1/muster/acl/can/${accessor}`, body: needOf(question), needs, every: 5000 });
    return contents(feed, v => decisionDetails(page, v, accessor), 'No live token has that AccessorID.');
  };
  return box('Can this token…?', questionForm(page), question && h('div', answer()));
}
