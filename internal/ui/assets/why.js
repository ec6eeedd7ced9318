// What `muster why` says of a job, an allocation, a service or a node, at the top of its page.

import { path } from './api.js';
import { h } from './dom.js';
import { box, contents } from './panel.js';
import { badge, count, withCode } from './widgets.js';

const MAX_OPEN = 3; // findings shown without a click

// why returns a panel if there is a finding, or if the page knows its subject to be `unhealthy`.
export function why(page, { api, kind, name, query, unhealthy }) {
  const feed = page.watch({ api, path: path`/v1/muster/why/${kind}/${name}`, query, every: unhealthy ? 5000 : 15000 });
  if (page.state.wasUnhealthy !== undefined && page.state.wasUnhealthy !== unhealthy) feed.refresh();
  page.state.wasUnhealthy = unhealthy;
  const findings = feed.data?.Findings.filter(finding => finding.Cause !== 'unknown-name') ?? [];
  if (!findings.length && !unhealthy) return null;
  return box('Why', contents(feed, report => explanation(report, findings), 'The agent cannot say.'));
}

function explanation({ Omitted, NotChecked, Checked, Notes = [] }, findings) {
  const more = findings.slice(MAX_OPEN);
  const gap = ({ Part, Reason }) => h('li', badge('unknown', 'not checked'), ` ${Part}: ${Reason}`);
  return [
    !findings.length && h('p', Checked.length ? `No cause was found in: ${Checked.join(', ')}.` : 'Nothing could be checked.'),
    findings.slice(0, MAX_OPEN).map(finding),
    more.length > 0 && h('details', h('summary', count(more.length, 'more finding')), more.map(finding)),
    Omitted > 0 && h('p.quiet', `${count(Omitted, 'more finding is', 'more findings are')} left out.`),
    h('ul.plain', NotChecked.map(gap), Notes.map(note => h('li.quiet', withCode(note)))),
  ];
}

function finding({ Problem, Evidence, Fix }) {
  return h('div.notice.bad',
    h('p', h('strong', withCode(Problem))),
    Evidence.length > 0 && h('pre.output', { tabindex: 0 }, Evidence.join('\n')),
    Fix && h('p.lines', withCode(Fix)));
}
