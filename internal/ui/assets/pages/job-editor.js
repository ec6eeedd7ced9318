// The editor of a job file. A job runs only after its plan has been shown.

import { toolbar } from '../action.js';
import { call, Failure, parseExactly, send } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { editing } from '../draft.js';
import { address, link, to } from '../links.js';
import { box, forbidden, notice } from '../panel.js';
import { button, choice, codeEditor, field, form, heading, textArea } from '../widgets.js';
import { ofJob, submitOr, watchOfJob, withText } from './job-actions.js';
import { planView } from './job-diff.js';

export const routes = [
  ['new-job', newJob, 'nomad'],
  ['edit-job/(.+?)(?:@([^@]+))?', editJob, 'nomad'],
];

const MAX_FILE = 4 << 20;
const MAX_LOOK_BACK = 10; // versions, for one that has a job file
const SET_BY_SERVERS = ['Status', 'StatusDescription', 'Stable', 'Version', 'VersionTag', 'SubmitTime', 'CreateIndex', 'ModifyIndex', 'JobModifyIndex', 'NomadTokenID'];
const EXAMPLE = 'job "hello" {\n  group "web" {\n    task "server" {\n      driver = "docker"\n      config {\n        image = "nginx:1"\n      }\n    }\n  }\n}';

const withPlainLineEnds = text => (text ?? '').replace(/\r\n?/g, '\n');

const fieldsOf = stored => ({
  'Job file': withPlainLineEnds(stored?.Source), 'Variables file': withPlainLineEnds(stored?.Variables), Variable: stored?.VariableFlags ?? {},
});

function newJob(page) {
  const names = page.watch({ api: 'nomad', path: '/v1/namespaces', every: 60000 }).data?.map(({ Name }) => Name) ?? [];
  const namespace = page.params.namespace ?? (!names.length || names.includes('default') ? 'default' : names[0]);
  const options = [...new Set([...names, namespace])].map(name => [name, name]);
  return [
    heading('Run a job', { under: link(to('jobs'), 'Jobs') }),
    box('Job', editing(page, null, fieldsOf, draft => editor(page, draft, { Namespace: namespace },
      field('Namespace, unless the file names one', choice(namespace, namespace => page.remember({ namespace }), options))))),
  ];
}

function editJob(page, ID, Namespace = 'default') {
  const job = { ID, Namespace };
  const feed = watchSource(page, job);
  const origin = draft => {
    const { version, current } = draft.last ?? {};
    const asJSON = page.params.as === 'json';
    const change = () => {
      page.state.draft = null; // both forms have one version, so this draft would not follow
      page.remember({ as: asJSON ? '' : 'json' });
    };
    const other = button(asJSON ? 'Edit the job file instead' : 'Edit it as JSON instead', change, { class: 'link', disabled: draft.edited });
    if (version === undefined) return h('p.quiet', 'This is the job as the servers have it. ', asJSON ? other : 'They keep no job file for it.');
    if (version === current) return h('p.quiet', `This is the file of version ${version}. `, other);
    return notice('warn', `This is the file of version ${version}. The job has changed without one since, as by scaling, and the plan will show what this would undo. `, other);
  };
  return [
    heading(`Edit ${ID}`, { under: [link(to('jobs'), 'Jobs'), ' · ', link(address.job(ID, Namespace), ID), ` · namespace ${Namespace}`] }),
    box('Job', editing(page, feed, fieldsOf, draft => editor(page, draft, job, origin(draft)), 'There is no such job.')),
  ];
}

// watchSource returns a feed of a job's latest file or, if it has none, of the job as JSON.
function watchSource(page, job) {
  const spec = watchOfJob(page, job, '', { shape: withText });
  const like = (feed, data) => ({ ...feed, data, refresh: () => page.refresh() });
  if (!spec.data) return like(spec, null);
  const { Version: current, JobModifyIndex: ModifyIndex } = spec.data;
  for (let version = current; page.params.as !== 'json' && version >= Math.max(current - MAX_LOOK_BACK, 0); version--) {
    const submission = watchOfJob(page, job, '/submission', { query: { version }, asOf: ModifyIndex, every: 60000 });
    if (!submission.loaded) return like(submission, null);
    if (submission.data) return like(spec, { ...submission.data, version, current, ModifyIndex });
  }
  if (page.state.json?.of !== spec.data) page.state.json = { of: spec.data, text: jsonOf(spec.data) };
  return like(spec, { Source: page.state.json.text, ModifyIndex });
}

function jsonOf(job) {
  const own = Object.fromEntries(Object.entries(parseExactly(job.text)).filter(([name]) => !SET_BY_SERVERS.includes(name)));
  return JSON.stringify(own, (_, value) => value ?? undefined, 2);
}

function editor(page, draft, job, preface) {
  const { 'Job file': source, 'Variables file': variables, Variable: flags } = draft.fields;
  const task = page.task('save');
  const open = ({ target }) => task.run(async () => {
    const [file] = target.files;
    if (file?.size > MAX_FILE) throw new Failure(`${file.name} is larger than ${MAX_FILE >> 20} MiB.`);
    if (file) draft.set({ 'Job file': withPlainLineEnds(await file.text()) });
  });
  const flag = ([name, value]) => h('div.row',
    field(`-var ${name}`, textArea(value, value => draft.set({ Variable: { ...flags, [name]: value } }), { rows: 1, cols: 50 })),
    button('Remove', () => draft.set({ Variable: Object.fromEntries(Object.entries(flags).filter(([other]) => other !== name)) }), { 'aria-label': `Remove -var ${name}` }));
  const needs = [submitOr('parse-job', job.Namespace), submitOr('plan-job', job.Namespace)];
  return form('', () => task.run(() => plan(page, draft, job)),
    preface,
    codeEditor('Job file', source, text => draft.set({ 'Job file': text }), { required: true, placeholder: EXAMPLE }),
    h('div.row', field('Or open a file', h('input', { type: 'file', onchange: open }))),
    field('Variables file', textArea(variables, text => draft.set({ 'Variables file': text }), { rows: 3, placeholder: 'name = "value"' })),
    h('div', Object.entries(flags).map(flag)),
    toolbar(page, { label: 'Plan', what: 'plan a job here', submits: true, api: 'nomad', needs }));
}

async function plan(page, draft, opened) {
  const overtaken = new Failure('Someone else has changed this job. Look at their change, and plan again.');
  if (draft.overtaken) throw overtaken;
  const { fields, version } = draft;
  const { 'Job file': Source, 'Variables file': Variables, Variable: VariableFlags } = fields;
  const parsed = await send({
    api: 'nomad', method: 'PUT', path: '/v1/jobs/parse', query: { namespace: opened.Namespace }, body: { JobHCL: Source, Variables, VariableFlags },
  });
  const Job = parseExactly(await parsed.text());
  Job.Namespace ||= opened.Namespace;
  if (!Job.ID) throw new Failure('The job has no ID.');
  const result = await call({ ...ofJob(Job, '/plan'), method: 'PUT', body: { Job, Diff: true } });
  const isOpened = Job.ID === opened.ID && Job.Namespace === opened.Namespace;
  if (isOpened && result.JobModifyIndex !== version) {
    await page.refresh();
    throw overtaken;
  }
  const lacks = () => page.permits.lacks('nomad', [submitOr('register-job', Job.Namespace)]);
  ask(page, {
    title: `Run ${Job.ID} in the namespace ${Job.Namespace}?`, confirm: 'Run',
    body: () => [
      !isOpened && opened.ID && notice('warn', `This is another job than ${opened.ID}, which stays as it is.`),
      !isOpened && result.JobModifyIndex > 0 && notice('warn', 'A job of that name exists, and this replaces it.'),
      planView(result),
      lacks().length > 0 && forbidden('run it', lacks()),
    ],
    ready: () => !lacks().length,
    run: async () => {
      const Submission = { Source, Variables, VariableFlags, Format: Source.trimStart().startsWith('{') ? 'json' : 'hcl2' };
      const body = { Job, Submission, EnforceIndex: true, JobModifyIndex: result.JobModifyIndex };
      const { Warnings } = await call({ api: 'nomad', method: 'PUT', path: '/v1/jobs', body }).catch(failure => {
        throw failure.code === 'changed' ? new Failure('Nothing was run: the job has changed since this plan. Cancel, and plan again.') : failure;
      });
      page.go(address.job(Job.ID, Job.Namespace));
      const unseen = (Warnings ?? '').split('\n').filter(warning => !result.Warnings.includes(warning));
      return [`Submitted ${Job.ID}.`, ...unseen].join(' ');
    },
  });
}
