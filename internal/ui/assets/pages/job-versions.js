// A job's versions: compare any two, and revert to one.

import { action } from '../action.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { box, contents, notice, panel } from '../panel.js';
import { table } from '../table.js';
import { badge, choice, field, heading, when } from '../widgets.js';
import { ofJob, submitOr, watchOfJob, withWarnings } from './job-actions.js';
import { diffView } from './job-diff.js';

export const routes = [['job-versions/(.+?)(?:@([^@]+))?', versions, 'nomad']];

function versions(page, ID, Namespace = 'default') {
  const job = { ID, Namespace };
  const feed = watchOfJob(page, job, '/versions', { shape: reply => reply.Versions });
  const current = feed.data?.[0];
  const columns = {
    Version: version => version.Version,
    Marks: version => h('span.chips', version === current && badge('current'), version.Stable && badge('healthy', 'stable'), version.Stop && badge('stopped')),
    Tag: ({ VersionTag: tag }) => tag && [h('span.name', tag.Name), tag.Description && h('p.quiet', tag.Description)],
    Submitted: version => when(version.SubmitTime),
  };
  const controls = version => version !== current && !current.ParentID && action(page, revert(page, job, version, current));
  return [
    heading(`Versions of ${ID}`, { under: [link(to('jobs'), 'Jobs'), ' · ', link(address.job(ID, Namespace), ID), ` · namespace ${Namespace}`] }),
    panel('Versions', feed, () => table(page, { name: 'versions', feed, columns, controls, size: 10 }), 'There is no such job.'),
    feed.data?.length > 1 && comparison(page, job, feed.data.map(version => String(version.Version))),
  ];
}

// watchDiff is the feed of what changes from one version to another.
function watchDiff(page, job, from, to) {
  const shape = ({ Versions, Diffs }) => Diffs[Versions.findIndex(version => version.Version === Number(to))] ?? null;
  return watchOfJob(page, job, '/versions', { query: { diffs: true, diff_version: from }, to, shape, every: 15000 });
}

const GONE = 'One of those versions is no longer kept.';

function comparison(page, job, numbers) {
  const chosen = (name, otherwise) => (numbers.includes(page.params[name]) ? page.params[name] : otherwise);
  const [from, to] = [chosen('from', numbers[1]), chosen('to', numbers[0])];
  const options = numbers.map(number => [number, 'Version ' + number]);
  return box('Compare',
    h('div.row', field('From', choice(from, from => page.remember({ from }), options)), field('To', choice(to, to => page.remember({ to }), options))),
    contents(watchDiff(page, job, from, to), diffView, GONE));
}

function revert(page, job, version, current) {
  const diff = () => watchDiff(page, job, current.Version, version.Version);
  return {
    label: 'Revert', name: `Revert to version ${version.Version}`, api: 'nomad', needs: [submitOr('revert-job', job.Namespace)],
    title: `Revert ${job.ID} to version ${version.Version}?`,
    body: () => [
      h('p', `It becomes version ${current.Version + 1}, with these changes from version ${current.Version}:`),
      version.Stop && !current.Stop && notice('warn', 'That version is a stopped one, so this stops all of the job’s allocations.'),
      contents(diff(), diffView, GONE),
    ],
    ready: () => Boolean(diff().data),
    run: async () => {
      const body = { JobID: job.ID, JobVersion: version.Version, EnforcePriorVersion: current.Version };
      return withWarnings(`Reverted to version ${version.Version}.`, await call({ ...ofJob(job, '/revert'), method: 'PUT', body }));
    },
  };
}
