// What can be done to a client: its drain and its eligibility.

import { toolbar } from '../../action.js';
import { call, path } from '../../api.js';
import { h } from '../../dom.js';
import { cancelDrain, drain } from './drain.js';

export function clientActions(page, node) {
  const common = { api: 'nomad', needs: [{ Permission: 'nomad.node:write' }] };
  const offered = [drain(page, node), node.DrainStrategy ? cancelDrain(node) : eligibility(node)];
  return toolbar(page, ...offered.map(settings => ({ ...common, ...settings })));
}

function eligibility(node) {
  const wanted = node.SchedulingEligibility === 'eligible' ? 'ineligible' : 'eligible';
  const effects = {
    eligible: 'The scheduler may place allocations on it again, and system jobs start there.',
    ineligible: 'The scheduler places nothing new on it. Its allocations keep running.',
  };
  return {
    label: 'Make ' + wanted,
    what: 'make it ' + wanted,
    title: `Make ${node.Name} ${wanted}?`,
    body: () => h('p', effects[wanted]),
    run: async () => {
      await call({ api: 'nomad', method: 'PUT', path: path`/v1/node/${node.ID}/eligibility`, body: { Eligibility: wanted } });
      return `${node.Name} is ${wanted}.`;
    },
  };
}
