// Intentions, and the graphs of who may call whom.

import { action } from '../action.js';
import { all, on, path } from '../api.js';
import { h } from '../dom.js';
import { graph } from '../graph.js';
import { address, link, to } from '../links.js';
import { box, caveats, notice, panel } from '../panel.js';
import { filterBox, matching, table } from '../table.js';
import { badge, count, heading } from '../widgets.js';
import { actionsOf, adder } from './intention-edits.js';
import { actionOf, covers, deciding, foldedPair, pairOf } from './intention-rules.js';

export const routes = [['intentions', intentions, 'consul']];

const MAX_PEERS = 10; // on each side of a service; the agent is asked about each
const MAX_ARROWS = 16; // likewise

const watchIntentions = page => page.watch({ api: 'consul', path: '/v1/connect/intentions', needs: [all('intention:read')] });

const serviceLink = name => (name === '*' ? h('em', 'any service') : link(address.service(name), name));

const distinct = names => [...new Set(names)];

function permission({ Action, ...conditions }) {
  return h('li', badge(Action), ' ', h('code', JSON.stringify(conditions)));
}

// An overrider is a deny for the same two names in another letter case.
const pairCell = (row, overrider) => [
  h('div.pair', serviceLink(row.SourceName), ' → ', serviceLink(row.DestinationName)),
  row.Description && h('p.quiet', row.Description),
  overrider && h('p', `${pairOf(overrider)} denies every letter case.`),
];

function actionCell(row, overrider) {
  if (overrider) return badge('overridden', `${actionOf(row)}, overridden`);
  if (!row.Permissions) return badge(row.Action);
  return [badge('partial', actionOf(row)), h('details', h('summary', count(row.Permissions.length, 'permission')), h('ul.plain', row.Permissions.map(permission)))];
}

function intentions(page) {
  const feed = watchIntentions(page);
  const { service } = page.params;
  const rows = feed.data ?? [];
  const isShown = row => !service || covers(row, row.SourceName, service) || covers(row, row.DestinationName, service);
  const denies = new Map(feed.data?.filter(row => row.Action === 'deny').map(row => [foldedPair(row), row]));
  const overriderOf = row => row.Action !== 'deny' && denies.get(foldedPair(row));
  const columns = {
    Action: row => actionCell(row, overriderOf(row)),
    'Source → destination': row => pairCell(row, overriderOf(row)),
    Precedence: row => row.Precedence,
  };
  const found = matching(page, rows, row => [Object.values(columns).map(show => show(row)), row.SourceName, row.DestinationName]).filter(isShown);
  const controls = row => actionsOf(page, feed, row).map(settings => action(page, settings));
  const none = rows.some(isShown) ? 'No intention matches the filter.' : `There are no intentions${service ? ' for this service' : ''}, so the default decides every connection.`;
  return [
    heading('Intentions', { actions: filterBox(page, 'Filter intentions') }),
    box('Add an intention', adder(page)),
    service && notice('plain', 'These are the intentions from or to ', serviceLink(service), ', with the wildcards. ', link(to('intentions'), 'Show all')),
    panel('In order of precedence', feed, () => table(page, { name: 'intentions', feed, rows: found, unfiltered: true, columns, controls, size: 20, none })),
    found.length > 0 && box('Who may call whom', overall(page, feed.data, found)),
  ];
}

// edgesOf returns a function that makes an arrow of a graph. The agent makes each decision, so hidden intentions count too.
function edgesOf(page, rows) {
  const asOf = [rows.length, rows.reduce((last, row) => Math.max(last, row.ModifyIndex), 0)]; // a change asks again
  return (column, from, to) => {
    const answer = page.watch({
      api: 'consul', path: '/v1/connect/intentions/check', query: { source: from, destination: to }, needs: [on('service:read', to)], every: 60000, asOf,
    });
    // The agent's answer is about a connection, so it is no for an intention that decides on each request.
    const result = !answer.data ? 'unknown' : answer.data.Allowed ? 'allowed' : deciding(rows, from, to)?.Permissions ? 'partial' : 'denied';
    return { column, from, to, answer, result };
  };
}

function unanswered(edges) {
  const edge = edges.find(edge => edge.answer.failure);
  return edge && h('div', h('p', `No answer for ${edge.from} → ${edge.to}:`), caveats(edge.answer));
}

const legend = edges => ['A solid arrow may call, and one with ✕ may not. ', edges.some(edge => edge.result === 'partial') && 'With ~, it depends on the request. '];

function overall(page, rows, found) {
  const edge = edgesOf(page, rows);
  const edges = found.slice(0, MAX_ARROWS).map(row => edge(0, row.SourceName, row.DestinationName));
  return [
    graph([distinct(edges.map(edge => edge.from)), distinct(edges.map(edge => edge.to))], edges, { anyone: 'any service' }),
    unanswered(edges),
    h('p.quiet', legend(edges), found.length > edges.length && `These are the first ${edges.length} of ${count(found.length, 'intention')}. The filter picks others.`),
  ];
}

// callers is the panel of one service's peers.
export function callers(page, name, isGateway) {
  const feed = watchIntentions(page);
  const proxies = page.watch({ api: 'consul', path: path`/v1/health/connect/${name}`, needs: [on('service:read', name), all('node:read')], every: 15000 });
  return panel('Who may call whom', feed, rows => {
    const about = (own, other) => rows.filter(row => covers(row, row[own], name) && row[other] !== '*').map(row => row[other]);
    const upstreams = (proxies.data ?? []).flatMap(({ Service }) => Service.Proxy?.Upstreams ?? []).filter(upstream => upstream.DestinationType !== 'prepared_query');
    const [sources, destinations] = [about('DestinationName', 'SourceName'), [...upstreams.map(upstream => upstream.DestinationName), ...about('SourceName', 'DestinationName')]]
      .map(names => distinct(names).filter(peer => peer !== name));
    const outward = rows.some(row => covers(row, row.SourceName, name) && row.DestinationName === '*') ? ['*'] : [];
    const columns = [[...sources.slice(0, MAX_PEERS), '*'], [name], [...destinations.slice(0, MAX_PEERS), ...outward]];
    const edge = edgesOf(page, rows);
    const edges = [...columns[0].map(from => edge(0, from, name)), ...columns[2].map(to => edge(1, name, to))];
    const more = Math.max(sources.length - MAX_PEERS, 0) + Math.max(destinations.length - MAX_PEERS, 0);
    return [
      graph(columns.filter(names => names.length), edges, { anyone: sources.length + destinations.length ? 'any other service' : 'any service', own: name }),
      unanswered(edges) ?? caveats(proxies),
      h('p.quiet', legend(edges),
        !isGateway && proxies.data?.length === 0 && !proxies.partial && 'This service has no proxy, so nothing enforces these. ',
        more > 0 && `${count(more, 'more peer is', 'more peers are')} not drawn. `, link(to('intentions', { service: name, destination: name }), 'Its intentions')),
    ];
  });
}
