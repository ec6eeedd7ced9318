// A service's discovery chain, drawn as nested lists: routes, then splits, then the instances that they resolve to.

import { on, path } from '../api.js';
import { h } from '../dom.js';
import { address, link } from '../links.js';
import { panel } from '../panel.js';
import { bar, count } from '../widgets.js';

const TITLE = 'Routes and splits';
const CONFLICT = 409; // the chain cannot be compiled

// routing returns a panel if a router, splitter or resolver bears on the service.
export function routing(page, name) {
  const feed = page.watch({ api: 'consul', path: path`/v1/discovery-chain/${name}`, needs: [on('service:read', name)], every: 10000 });
  const isCustom = feed.data && !feed.data.Chain.Default;
  if (!isCustom && feed.failure?.status !== CONFLICT) return null;
  return panel(TITLE, feed, ({ Chain }) => [
    h('p.quiet', `Where the mesh sends ${Chain.Protocol} traffic for this service.`, Chain.Nodes[Chain.StartNode].Routes && ' The first route that matches is taken.'),
    h('div.chain', next(Chain, Chain.StartNode, { Service: name })),
  ]);
}

// next draws a node of the chain and all after it. `asked` is the service and subset that the step before it named.
function next(chain, id, asked) {
  const { Routes, Splits, Resolver, LoadBalancer } = chain.Nodes[id];
  const branch = (step, id, to) => h('li', step, next(chain, id, { Service: to?.Service || asked.Service, ServiceSubset: to?.ServiceSubset }));
  if (Routes) return h('ol', { 'aria-label': 'Routes' }, Routes.map(({ Definition, NextNode }, i) => branch(route(Definition, i), NextNode, Definition.Destination)));
  if (Splits) return h('ul', { 'aria-label': 'Splits' }, Splits.map(({ Definition, Weight, NextNode }) => branch(split(Weight), NextNode, Definition)));
  const failover = Resolver.Failover?.Targets.map((id, i) => h('li', target(chain, chain.Targets[id], i ? 'Failing that' : 'If none is healthy')));
  return h('ul', { 'aria-label': 'Resolves to' }, h('li',
    target(chain, chain.Targets[Resolver.Target], 'Instances of', [redirection(chain, chain.Targets[Resolver.Target], asked), LoadBalancer?.Policy && `balanced by ${LoadBalancer.Policy}`]),
    failover && h('ol.failover', { 'aria-label': 'Failover, in order' }, failover)));
}

const step = (kind, label, content, notes = []) =>
  h('div.step', { class: kind }, h('p.quiet', label), content, notes.filter(Boolean).map(note => h('p.quiet', note)));

function route({ Match, Destination }, i) {
  const { PrefixRewrite, RequestTimeout, NumRetries } = Destination ?? {};
  const lines = conditions(Match?.HTTP ?? {});
  return step('route', `Route ${i + 1}`, lines.length ? lines.map(line => h('p', line)) : h('p', i ? 'any other request' : 'any request'), [
    PrefixRewrite && ['rewritten to ', h('code', PrefixRewrite)],
    RequestTimeout && `timeout ${RequestTimeout}`,
    NumRetries && count(NumRetries, 'retry', 'retries'),
  ]);
}

const COMPARISONS = {
  Exact: ['is', 'is not'], Prefix: ['starts with', 'does not start with'], Suffix: ['ends with', 'does not end with'],
  Contains: ['contains', 'does not contain'], Regex: ['matches', 'does not match'],
};

function conditions({ PathExact, PathPrefix, PathRegex, CaseInsensitive, Methods, Header = [], QueryParam = [] }) {
  const onPath = { Exact: PathExact, Prefix: PathPrefix === '/' ? '' : PathPrefix, Regex: PathRegex, IgnoreCase: CaseInsensitive };
  return [
    (onPath.Exact || onPath.Prefix || onPath.Regex) && ['path ', comparison(onPath)],
    Methods && `method is ${Methods.join(' or ')}`,
    ...Header.map(field => ['header ', h('code', field.Name), ' ', comparison(field)]),
    ...QueryParam.map(field => ['parameter ', h('code', field.Name), ' ', comparison(field)]),
  ].filter(Boolean);
}

function comparison(field) {
  const kind = Object.keys(COMPARISONS).find(kind => field[kind]);
  if (!kind) return field.Invert ? 'is absent' : 'is present';
  return [COMPARISONS[kind][field.Invert ? 1 : 0], ' ', h('code', field[kind]), field.IgnoreCase && ' in any case'];
}

const split = weight => step('split', 'Split', [h('p', h('strong', `${weight}%`)), bar({ accent: weight }, 100)]);

// A compiled chain does not mark a redirect, but only one can lead away from what was asked for.
function redirection(chain, { Service, ServiceSubset, Datacenter }, asked) {
  const leadsAway = Service !== asked.Service || Datacenter !== chain.Datacenter || (asked.ServiceSubset && asked.ServiceSubset !== ServiceSubset);
  return leadsAway && `redirected from ${asked.Service}${asked.ServiceSubset ? `, subset ${asked.ServiceSubset}` : ''}`;
}

function target(chain, { Service, ServiceSubset, Datacenter, Subset }, label, notes = []) {
  const elsewhere = Datacenter !== chain.Datacenter;
  const name = elsewhere ? link(address.serviceIn(Service, Datacenter), Service) : Service === chain.ServiceName ? h('strong', Service) : link(address.service(Service), Service);
  return step('target', label, h('p', name, ServiceSubset && `, subset ${ServiceSubset}`, elsewhere && ` in ${Datacenter}`),
    [Subset.Filter && h('code', Subset.Filter), Subset.OnlyPassing && 'only those that pass', ...notes]);
}
