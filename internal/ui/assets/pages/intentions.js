// Intentions, and the graphs of who may call whom.

import { all, on, path, send } from '../api.js';
import { h } from '../dom.js';
import { graph } from '../graph.js';
import { address, link, to } from '../links.js';
import { box, caveats, notice, outcome, panel } from '../panel.js';
import { filterBox, matching, table } from '../table.js';
import { badge, button, choice, count, field, form, heading, input, submit } from '../widgets.js';

export const routes = [['intentions', intentions, 'consul']];

const MAX_PEERS = 10; // on each side of a service; the agent is asked about each
const MAX_ARROWS = 16;

const watchIntentions = page => page.watch({ api: 'consul', path: '/v1/connect/intentions', needs: [all('intention:read')] });

const serviceLink = name => (name === '*' ? h('em', 'any service') : link(address.service(name), name));

const distinct = names => [...new Set(names)];

// An intention with Permissions has no Action.
const actionOf = row => row.Action ?? 'by request';

const warningFor = row => (row.Permissions ? ` That removes its ${count(row.Permissions.length, 'permission')}.` : '');

function permission({ Action, ...conditions }) {
  return h('li', badge(Action), ' ', h('code', JSON.stringify(conditions)));
}

function actionCell(row) {
  if (!row.Permissions) return badge(row.Action);
  return [badge('partial', actionOf(row)), h('details', h('summary', count(row.Permissions.length, 'permission')), h('ul.plain', row.Permissions.map(permission)))];
}

const resultOf = row => (row.Permissions ? 'partial' : row.Action === 'allow' ? 'allowed' : 'denied');

function intentions(page) {
  const feed = watchIntentions(page);
  const task = page.task('change');
  const text = row => [row.SourceName, row.DestinationName, actionOf(row)];
  const change = (method, { SourceName: source, DestinationName: destination }, body, done) => task.run(async () => {
    page.state.warning = null;
    const response = await send({ api: 'consul', method, path: '/v1/connect/intentions/exact', query: { source, destination }, body });
    page.state.warning = response.headers.get('X-Muster-Warning');
    await feed.refresh();
    return `${done} ${source} → ${destination}.`;
  });
  const write = (row, Action) =>
    change('PUT', row, { Action, SourceType: 'consul', Description: row.Description, Meta: row.Meta }, Action === 'allow' ? 'Allowed' : 'Denied');
  const controls = row => {
    const [pair, other] = [`${row.SourceName} → ${row.DestinationName}`, row.Action === 'deny' ? 'allow' : 'deny'];
    return h('div.actions',
      button(`Change to ${other}`, () => confirm(`Change ${pair} to ${other}?${warningFor(row)}`) && write(row, other), { 'aria-label': `Change ${pair} to ${other}` }),
      button('Delete', () => confirm(`Delete ${pair}?`) && change('DELETE', row, undefined, 'Deleted'), { class: 'danger', 'aria-label': 'Delete ' + pair }));
  };
  const columns = {
    Source: row => serviceLink(row.SourceName),
    Action: actionCell,
    Destination: row => serviceLink(row.DestinationName),
    Precedence: row => row.Precedence,
    Description: row => row.Description,
    Change: controls,
  };
  const none = 'There are no intentions, so the default decides every connection.';
  return [
    heading('Intentions', { actions: filterBox(page, 'Filter intentions') }),
    box('Add an intention', adder(page, feed, write), page.state.warning ? notice('warn', `Saved, but ${page.state.warning}.`) : outcome(task)),
    panel('In order of precedence', feed, () => table(page, { name: 'intentions', feed, columns, text, size: 20, none })),
    feed.data?.length > 0 && box('Who may call whom', overall(matching(page, feed.data, text))),
  ];
}

function adder(page, feed, write) {
  const { source = page.params.source ?? '', destination = page.params.destination ?? '', action = 'allow' } = page.state;
  const add = () => {
    const row = { SourceName: source.trim(), DestinationName: destination.trim() };
    const old = feed.data?.find(old => old.SourceName === row.SourceName && old.DestinationName === row.DestinationName);
    if (!old || confirm(`There is one already, which says ${actionOf(old)}. Replace it?${warningFor(old)}`)) write(old ?? row, action);
  };
  return form('.row', add,
    field('Source', input(source, source => page.update({ source }), { required: true, placeholder: 'web, or *' })),
    field('Action', choice(action, action => page.update({ action }), [['allow', 'allow'], ['deny', 'deny']])),
    field('Destination', input(destination, destination => page.update({ destination }), { required: true, placeholder: 'db, or *' })),
    submit('Add'));
}

function overall(rows) {
  if (!rows.length) return h('p.empty', 'No intention matches the filter.');
  const edges = rows.slice(0, MAX_ARROWS).map(row =>
    ({ column: 0, from: row.SourceName, to: row.DestinationName, result: resultOf(row) }));
  return [
    graph([distinct(edges.map(edge => edge.from)), distinct(edges.map(edge => edge.to))], edges, { anyone: 'any service' }),
    rows.length > edges.length && h('p.quiet', `These are the first ${edges.length} of ${count(rows.length, 'intention')}. The filter picks others.`),
  ];
}

// callers is the panel of one service's peers. The agent makes each decision, so hidden intentions count too.
export function callers(page, name, isGateway) {
  const feed = watchIntentions(page);
  const proxies = page.watch({ api: 'consul', path: path`/v1/health/connect/${name}`, needs: [on('service:read', name), all('node:read')], every: 15000 });
  return panel('Who may call whom', feed, rows => {
    const about = (own, other) => rows.filter(row => [name, '*'].includes(row[own]) && row[other] !== '*').map(row => row[other]);
    const upstreams = (proxies.data ?? []).flatMap(({ Service }) => Service.Proxy?.Upstreams ?? []).filter(upstream => upstream.DestinationType !== 'prepared_query');
    const [sources, destinations] = [about('DestinationName', 'SourceName'), [...upstreams.map(upstream => upstream.DestinationName), ...about('SourceName', 'DestinationName')]]
      .map(names => distinct(names).filter(peer => peer !== name));
    const outward = rows.some(row => [name, '*'].includes(row.SourceName) && row.DestinationName === '*') ? ['*'] : [];
    const columns = [[...sources.slice(0, MAX_PEERS), '*'], [name], [...destinations.slice(0, MAX_PEERS), ...outward]];
    const asOf = [rows.length, rows.reduce((last, row) => Math.max(last, row.ModifyIndex), 0)]; // a change asks again
    const edge = (column, from, to) => {
      const answer = page.watch({
        api: 'consul', path: '/v1/connect/intentions/check', query: { source: from, destination: to }, needs: [on('service:read', to)], every: 60000, asOf,
      });
      // The agent's answer is about a connection, so it is no for an intention that decides on each request.
      const deciding = rows.find(row => row.DestinationName === to && [from, '*'].includes(row.SourceName));
      const result = !answer.data ? 'unknown' : deciding?.Permissions ? 'partial' : answer.data.Allowed ? 'allowed' : 'denied';
      return { column, from, to, answer, result };
    };
    const edges = [...columns[0].map(from => edge(0, from, name)), ...columns[2].map(to => edge(1, name, to))];
    const unanswered = edges.find(edge => edge.answer.failure);
    const more = Math.max(sources.length - MAX_PEERS, 0) + Math.max(destinations.length - MAX_PEERS, 0);
    return [
      graph(columns.filter(names => names.length), edges, { anyone: sources.length + destinations.length ? 'any other service' : 'any service', own: name }),
      unanswered ? h('div', h('p', `No answer for ${unanswered.from} → ${unanswered.to}:`), caveats(unanswered.answer)) : caveats(proxies),
      h('p.quiet', 'A solid arrow may call, and one with ✕ may not. ', edges.some(edge => edge.result === 'partial') && 'With ~, it depends on the request. ',
        !isGateway && proxies.data?.length === 0 && !proxies.partial && 'This service has no proxy, so nothing enforces these. ',
        more > 0 && `${count(more, 'more peer is', 'more peers are')} not drawn. `, link(to('intentions', { q: name, destination: name }), 'Its intentions')),
    ];
  });
}
