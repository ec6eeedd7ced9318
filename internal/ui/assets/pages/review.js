// What other rules for a policy would gain and lose, and their lint.

import { h } from '../dom.js';
import { notice } from '../panel.js';
import { cite, subject } from '../rules.js';
import { badge } from '../widgets.js';
import { items } from './impact.js';

function change({ Gained, Permissions, Example, Old, New }) {
  const example = subject(Example, Permissions[0]);
  return [
    badge(Gained ? 'gains' : 'loses'), ' ', Permissions.map((permission, i) => [i > 0 && ', ', h('code', permission)]),
    example && [', for example', example],
    h('p.quiet', 'Before: ', cite(Old)), h('p.quiet', 'After: ', cite(New)),
  ];
}

// gainsAndLosses shows a reply of /v1/muster/acl/review. `none` is what to say if it has no changes.
export function gainsAndLosses({ Changes = [], NotCompared }, none = 'None for a token that holds only this policy.') {
  return [
    h('h3', 'Gains and losses'),
    NotCompared ? notice('warn', `Not compared: ${NotCompared}.`) : Changes.length ? items(Changes, change) : h('p.quiet', none),
  ];
}

// lint shows the same reply's findings. showLine returns what stands for a line's number.
export function lint({ Warnings = [], Findings = [] }, showLine) {
  const finding = f => [badge('warning', f.Fault), ' ', showLine(f.Line), ' ', f.Problem, h('p.quiet', f.Remedy)];
  return [
    h('h3', 'Lint'),
    Findings.length ? items(Findings, finding) : !Warnings.length && h('p.quiet', 'No findings.'),
    Warnings.length > 0 && items(Warnings, text => [badge('warning'), ' ', text]),
  ];
}
