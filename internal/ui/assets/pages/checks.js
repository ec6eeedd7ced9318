// Health checks and addresses, as the pages of services and nodes show them.

import { h } from '../dom.js';
import { badge } from '../widgets.js';

const SEVERITY = ['passing', 'unknown', 'warning', 'critical'];
export const severity = status => SEVERITY.indexOf(status);

export const statusOf = checks => SEVERITY[Math.max(0, ...checks.map(check => severity(check.Status)))];

export const hostPort = (host, port) => (port ? `${host.includes(':') ? `[${host}]` : host}:${port}` : host);

const isMaintenance = ({ CheckID }) => CheckID === '_node_maintenance' || CheckID.startsWith('_service_maintenance:');

// outputOf returns what a check says. For maintenance that is the operator's reason.
export const outputOf = check => (isMaintenance(check) && check.Notes ? check.Notes : check.Output);

export const healthOf = checks => h('span.chips', badge(statusOf(checks)), checks.some(isMaintenance) && badge('maintenance'));

// checkList shows what failing checks say, and folds the others away.
export function checkList(checks) {
  if (!checks.length) return h('span.quiet', 'none');
  const item = check => h('li', badge(check.Status), ' ', check.Name || check.CheckID, outputOf(check) && h('pre.output', outputOf(check)));
  const [passing, failing] = [true, false].map(passes => checks.filter(check => (check.Status === 'passing') === passes));
  return h('div.checks', h('ul.plain', failing.map(item)), passing.length > 0 && h('details', h('summary', `${passing.length} passing`), h('ul.plain', passing.map(item))));
}
