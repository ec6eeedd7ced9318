// A job's latest deployment.

import { toolbar } from '../action.js';
import { call, path } from '../api.js';
import { h } from '../dom.js';
import { notice, panel } from '../panel.js';
import { by, table } from '../table.js';
import { badge, bar } from '../widgets.js';
import { submitOr } from './job-actions.js';

const columns = {
  Group: group => h('span.name', group.Name),
  Progress: ({ HealthyAllocs: good, UnhealthyAllocs: bad, PlacedAllocs: placed, DesiredTotal: total }) =>
    h('div.meter', bar({ good, bad, warn: Math.max(placed - good - bad, 0) }, Math.max(total, placed)), h('span', `${good} of ${total} healthy`)),
  Placed: group => group.PlacedAllocs,
  Unhealthy: group => group.UnhealthyAllocs,
  Canaries: group => (group.DesiredCanaries ? `${group.PlacedCanaries?.length ?? 0} of ${group.DesiredCanaries}, ${group.Promoted ? 'promoted' : 'not promoted'}` : '—'),
};

export function deploymentPanel(page, feed) {
  return panel('Deployment', feed, rows => {
    const [latest, previous] = rows.toSorted(by(deployment => deployment.CreateIndex));
    if (!latest) return h('p.empty', 'This job has had no deployment.');
    const groups = Object.entries(latest.TaskGroups ?? {}).map(([Name, group]) => ({ Name, ...group }));
    const reverts = previous?.JobVersion + 1 === latest.JobVersion && previous.StatusDescription.includes(' - rolling back to');
    return [
      reverts && notice('bad', h('strong', `Version ${previous.JobVersion} failed.`), ` ${previous.StatusDescription}.`),
      h('p', reverts && latest.Status === 'successful'
        ? [badge('reverted'), ` Version ${latest.JobVersion}, the automatic revert, has been deployed.`]
        : [badge(latest.Status === 'running' ? 'deploying' : latest.Status), ` Version ${latest.JobVersion}${reverts ? ', the automatic revert' : ''}: ${latest.StatusDescription}`]),
      table(page, { name: 'groups', feed, rows: groups, columns, unfiltered: true, none: 'It has no groups.' }),
      ['running', 'paused'].includes(latest.Status) && actions(page, latest, groups),
    ];
  });
}

function actions(page, { ID, Namespace: namespace, JobID, JobVersion: version }, groups) {
  const act = (verb, done) => ({
    api: 'nomad', needs: [submitOr(verb + '-deployment', namespace)],
    run: async () => {
      await call({ api: 'nomad', method: 'PUT', path: path`/v1/deployment/${verb}/${ID}`, query: { namespace }, body: { DeploymentID: ID, All: true } });
      return done;
    },
  });
  return toolbar(page,
    groups.some(group => group.DesiredCanaries > 0 && !group.Promoted) && {
      label: 'Promote the canaries', tone: 'primary', title: `Promote version ${version} of ${JobID}?`, confirm: 'Promote',
      body: () => h('p', 'It will replace all allocations of earlier versions.'),
      ...act('promote', `Promoted version ${version}.`),
    },
    {
      label: 'Fail the deployment', tone: 'danger', title: `Fail the deployment of version ${version} of ${JobID}?`,
      body: () => h('p', groups.some(group => group.AutoRevert)
        ? 'The job will go back to its last stable version, if it has one.'
        : 'No more allocations will be replaced. The job will not be reverted.'),
      ...act('fail', `Marked version ${version} as failed.`),
    });
}
