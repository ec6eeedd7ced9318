// What a drain would do to each allocation of a client.

import { all, path } from '../../api.js';
import { h } from '../../dom.js';
import { short } from '../../links.js';
import { contents, notice } from '../../panel.js';
import { table } from '../../table.js';
import { badge, count, number, withCode } from '../../widgets.js';

const MAX_CAUSES = 3;

// Each outcome has its tone and its words, and the worst comes first.
const OUTCOMES = {
  stranded: ['failed', 'nowhere to go'],
  stops: ['warning', 'stops'],
  moves: ['passing', 'moves'],
  finishes: ['plain', 'may finish'],
  stays: ['plain', 'stays'],
};

export const watchDryRun = (page, node, ignoreSystem) => page.watch({
  api: 'nomad', path: path`/v1/muster/node-drain-plan/${node.ID}`, query: { ignore_system: ignoreSystem },
  needs: [{ Permission: 'nomad.node:read' }, all('nomad.namespace:read-job')], every: 5000,
});

export function dryRun(feed, { mode, params }, set) {
  // The table's page is kept with the dialog and not in the address, so that each dialog opens on the worst rows.
  const paging = { params, remember: params => set({ params }) };
  return contents(feed, ({ Allocations, Hidden, HiddenStranded, NotChecked }) => {
    const outcomeOf = row => (mode === 'force' && row.Outcome === 'finishes' ? 'stops' : row.Outcome);
    const groups = Object.keys(OUTCOMES).map(outcome => [outcome, Allocations.filter(row => outcomeOf(row) === outcome)]).filter(([, rows]) => rows.length);
    const columns = {
      Allocation: row => h('span.name', row.Name, ' ', h('code.quiet', short(row.ID))),
      Outcome: row => badge(...OUTCOMES[outcomeOf(row)]),
      To: row => row.Target && [h('span.name', row.Target), row.Evicts > 0 && `, preempting ${count(row.Evicts, 'allocation')}`],
    };
    const total = ([outcome, rows]) => badge(OUTCOMES[outcome][0], `${OUTCOMES[outcome][1]}: ${number(rows.length)}`);
    return [
      stranded(Allocations.filter(row => row.Outcome === 'stranded')),
      Hidden > 0 && notice(HiddenStranded ? 'bad' : 'warn',
        h('strong', `The drain also affects ${count(Hidden, 'allocation')} that this token may not see.`),
        HiddenStranded > 0 && ` Of those, ${number(HiddenStranded)} would have nowhere to go.`),
      h('span.chips', groups.map(total)),
      table(paging, { name: 'affected allocations', feed, rows: groups.flatMap(([, rows]) => rows), columns, unfiltered: true, size: 5, none: 'Nothing runs on this client.' }),
      h('ul.plain', (NotChecked ?? []).map(({ Part, Reason }) => h('li', badge('unknown', 'not checked'), ` ${Part}: ${Reason}`))),
    ];
  }, 'The servers have no such client, or cannot make a dry run.');
}

function stranded(rows) {
  const causes = [...new Set(rows.flatMap(row => (row.Findings ?? []).map(finding => `${row.Name.replace(/\[\d+\]$/, '')}: ${finding.Problem}`)))];
  return rows.length > 0 && notice('bad',
    h('p', h('strong', `${count(rows.length, 'allocation')} would be stopped with nowhere to go.`)),
    causes.slice(0, MAX_CAUSES).map(cause => h('p', withCode(cause))),
    causes.length > MAX_CAUSES && h('details', h('summary', count(causes.length - MAX_CAUSES, 'more cause')), causes.slice(MAX_CAUSES).map(cause => h('p', withCode(cause)))));
}
