// What can be done to a job from its page.

import { toolbar } from '../action.js';
import { call, Failure, inNamespace, parseExactly, path } from '../api.js';
import { toBase64 } from '../base64.js';
import { h } from '../dom.js';
import { address, link, to } from '../links.js';
import { forbidden, notice } from '../panel.js';
import { choice, count, field, input, textArea, tick } from '../widgets.js';

// submitOr is the need for an action that submit-job allows, and so does a narrower capability.
export const submitOr = (capability, namespace) => ['submit-job', capability].map(one => inNamespace(one, namespace));

// ofJob returns the request for one of a job's routes.
export const ofJob = ({ ID, Namespace: namespace }, part, query) => ({ api: 'nomad', path: path`/v1/job/${ID}` + part, query: { namespace, ...query } });

export const watchOfJob = (page, job, part, { query, ...more } = {}) =>
  page.watch({ ...ofJob(job, part, query), needs: [inNamespace('read-job', job.Namespace)], ...more });

// withText is the shape of a job that may be sent back, which parseExactly then reads from its text.
export const withText = (job, text) => ({ ...job, text });

// withWarnings returns the outcome of a write. The agent's warnings stay until they have been read.
export const withWarnings = (done, { Warnings }) => (Warnings ? { title: done, body: () => notice('warn', h('p.lines', Warnings)) } : done);

export function jobActions(page, job, overview) {
  const parameterized = job.ParameterizedJob && !job.Dispatched;
  const scales = !job.Periodic && !parameterized && ['service', 'batch'].includes(job.Type);
  const list = job.Stop
    ? [!job.ParentID && start(job), edit(job), purge(page, job)]
    : [edit(job), scales && scale(job), parameterized && dispatch(job), job.Periodic && !parameterized && launch(job), stop(page, job, overview)];
  return toolbar(page, ...list.map(settings => settings && { api: 'nomad', ...settings }));
}

const edit = job => !job.ParentID && { label: 'Edit', href: to(path`edit-job/${job.ID}@${job.Namespace}`), needs: [submitOr('plan-job', job.Namespace)] };

const start = job => ({
  label: 'Start', tone: 'primary', needs: [submitOr('register-job', job.Namespace)], title: `Start ${job.ID}?`,
  body: () => h('p', 'It will run as it was when it was stopped, with the rights of your token.'),
  run: async () => {
    const absent = failure => (failure.status === 404 ? null : Promise.reject(failure));
    const Submission = await call(ofJob(job, '/submission', { version: job.Version })).catch(absent);
    const body = { Job: { ...parseExactly(job.text), Stop: false }, Submission, EnforceIndex: true, JobModifyIndex: job.JobModifyIndex };
    return withWarnings(`Started ${job.ID}.`, await call({ api: 'nomad', method: 'PUT', path: '/v1/jobs', body }));
  },
});

const PURGED = 'Its definition and all its versions will be deleted, and it cannot be started again.';

async function deregister(page, job, purge) {
  await call({ ...ofJob(job, '', { purge }), method: 'DELETE' });
  if (purge) page.go(to('jobs'));
  return `${purge ? 'Purged' : 'Stopped'} ${job.ID}.`;
}

function stop(page, job, overview) {
  const { Running = 0, Pending = 0, Failing = 0, Unknown = 0 } = overview?.Health.Allocs ?? {};
  const allocations = overview ? count(Running + Pending + Failing + Unknown, 'allocation') : 'allocations';
  const purgeLacks = () => page.permits.lacks('nomad', [submitOr('purge-job', job.Namespace)]);
  return {
    label: 'Stop', tone: 'danger', needs: [[...submitOr('deregister-job', job.Namespace), inNamespace('purge-job', job.Namespace)]],
    title: `Stop ${job.ID}?`, fields: { purge: false }, confirm: ({ purge }) => (purge ? 'Stop and purge' : 'Stop'),
    body: ({ purge }, set) => [
      h('p', `In the namespace ${job.Namespace}. `, overview?.Launches ? 'It will launch no more jobs. Those that it has launched go on.' : `Its ${allocations} will be stopped.`),
      tick('Purge it too', purge, purge => set({ purge })),
      purge && (purgeLacks().length ? forbidden('purge it', purgeLacks()) : notice('warn', PURGED)),
    ],
    ready: ({ purge }) => !purge || !purgeLacks().length,
    run: ({ purge }) => deregister(page, job, purge),
  };
}

const purge = (page, job) => ({
  label: 'Purge', tone: 'danger', needs: [submitOr('purge-job', job.Namespace)], title: `Purge ${job.ID}?`,
  body: () => h('p', `In the namespace ${job.Namespace}. ${PURGED}`),
  run: async () => {
    const now = await call(ofJob(job, ''));
    if (!now.Stop) throw new Failure('Nothing was purged: someone else has started this job.');
    return deregister(page, job, true);
  },
});

function scale(job) {
  const groupOf = name => job.TaskGroups.find(group => group.Name === name);
  const fieldsOf = group => ({ name: group.Name, wanted: String(group.Count) });
  const difference = ({ name, wanted }) => (/^\d+$/.test(wanted) ? Number(wanted) - groupOf(name).Count : 0);
  return {
    label: 'Scale', needs: [submitOr('scale-job', job.Namespace)], title: `Scale ${job.ID}`, fields: fieldsOf(job.TaskGroups[0]),
    body: (fields, set) => {
      const { Count, Scaling } = groupOf(fields.name);
      const more = difference(fields);
      return [
        h('div.row',
          job.TaskGroups.length > 1 && field('Group', choice(fields.name, name => set(fieldsOf(groupOf(name))), job.TaskGroups.map(({ Name }) => [Name, Name]))),
          field('Count', input(fields.wanted, wanted => set({ wanted }), { type: 'number', required: true, min: Scaling?.Min ?? 0, max: Scaling?.Max }))),
        h('p', `The group ${fields.name} has a count of ${Count}. `, more > 0 && `This places ${count(more, 'more allocation')}.`,
          more < 0 && h('strong', `This stops ${count(-more, 'allocation')}.`)),
      ];
    },
    ready: fields => difference(fields) !== 0,
    run: async ({ name, wanted }) => {
      const body = { Target: { Group: name }, Count: Number(wanted), JobModifyIndex: job.JobModifyIndex, Message: 'Scaled in the console' };
      return withWarnings(`Scaled ${name} to ${wanted}.`, await call({ ...ofJob(job, '/scale'), method: 'PUT', body }));
    },
  };
}

function dispatch(job) {
  const { Payload, MetaRequired, MetaOptional } = job.ParameterizedJob;
  // With this, pressing the button again after a lost reply does not launch a second job.
  const idempotency_token = crypto.getRandomValues(new Uint32Array(4)).join('-');
  return {
    label: 'Dispatch', tone: 'primary', needs: [inNamespace('dispatch-job', job.Namespace)], title: `Dispatch ${job.ID}`, fields: { meta: new Map(), payload: '' },
    body: ({ meta, payload }, set) => {
      const entry = required => key =>
        field(required ? key : `${key} (optional)`, input(meta.get(key) ?? '', value => set({ meta: new Map(meta).set(key, value) }), { required, placeholder: job.Meta?.[key] }));
      return [
        (MetaRequired ?? []).map(entry(true)),
        (MetaOptional ?? []).map(entry(false)),
        Payload !== 'forbidden' && field(Payload === 'required' ? 'Payload' : 'Payload (optional)', textArea(payload, payload => set({ payload }), { rows: 5, required: Payload === 'required' })),
      ];
    },
    run: async ({ meta, payload }) => {
      const body = { Meta: Object.fromEntries([...meta].filter(([, value]) => value)), Payload: toBase64(new TextEncoder().encode(payload)) };
      const { DispatchedJobID: id } = await call({ ...ofJob(job, '/dispatch', { idempotency_token }), method: 'PUT', body });
      return { title: 'Dispatched', body: () => h('p', link(address.job(id, job.Namespace), id)) };
    },
  };
}

const launch = job => ({
  label: 'Launch now', what: 'launch it', needs: [[...submitOr('force-periodic-job', job.Namespace), inNamespace('dispatch-job', job.Namespace)]],
  title: `Launch ${job.ID} now?`, confirm: 'Launch', body: () => h('p', 'Its schedule stays as it is.'),
  run: async () => {
    await call({ ...ofJob(job, '/periodic/force'), method: 'PUT' });
    return `Launched ${job.ID}.`;
  },
});
