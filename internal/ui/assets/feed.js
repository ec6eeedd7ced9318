// A Feed keeps the result of one request current.

import { call, either, send, session } from './api.js';

// Browsers open six connections to a host for all their tabs, so only two feeds wait on the agent,
// and none in a hidden tab. The others ask again after a while.
const MAX_WAITING = 2;
const PAUSE = { waiting: 500, polling: 3000, failed: 3000, refused: 15000 };
const REPLY_TIMEOUT = 60000; // for a reply; twice the longest wait that a feed asks for
let waiting = 0;

export class Feed {
  loaded = false; // data is the agent's answer; null then means "no such thing"
  data = null;
  headers = new Headers();
  failure = null; // of the latest attempt; data may be from an earlier one
  lacks = []; // those of the request's needs that the token does not hold, each with its ToAllow

  #ended = new AbortController();
  #attempt = new AbortController();
  #refreshing = [];
  #text;

  // A request is what send() takes, and:
  //   needs        what it takes to see all of the result
  //   revealsMore  the API says nothing when the token lacks one of them
  //   whole        the result is one row, so nothing is hidden if it is there
  //   every        milliseconds between attempts, for a route that cannot wait for a change
  //   shape        makes data of the reply's value and its text
  constructor(request, changed) {
    this.request = request;
    this.changed = changed;
    document.addEventListener('visibilitychange', () => this.#attempt.abort(), { signal: this.#ended.signal });
    this.#follow();
  }

  get filtered() {
    return ['Consul', 'Nomad'].some(api => this.headers.has(`X-${api}-Results-Filtered-By-ACLs`));
  }

  get partial() {
    return (this.filtered || this.lacks.length > 0) && !(this.request.whole && this.data);
  }

  stop() {
    this.#ended.abort();
    this.#refreshing.forEach(done => done());
  }

  // refresh resolves once a request made after it has ended.
  refresh() {
    this.#attempt.abort();
    return new Promise(done => (this.#ended.signal.aborted ? done() : this.#refreshing.push(done)));
  }

  async #follow() {
    for (let index = ''; !this.#ended.signal.aborted; ) {
      this.#attempt = new AbortController();
      const signal = AbortSignal.any([this.#ended.signal, this.#attempt.signal]);
      let pause = PAUSE.polling;
      if (!document.hidden || !this.loaded || this.#refreshing.length) {
        const waits = Boolean(index) && waiting < MAX_WAITING;
        waiting += waits;
        index = await this.#ask(waits && { index, wait: '30s' }, signal);
        waiting -= waits;
        if (this.failure) pause = [401, 403].includes(this.failure.status) ? PAUSE.refused : PAUSE.failed;
        else pause = this.request.every ?? (index && waiting < MAX_WAITING ? PAUSE.waiting : PAUSE.polling);
      }
      await sleep(pause, signal);
      if (signal.aborted) index = '';
    }
  }

  // #ask returns the index to wait on next, if there is one.
  async #ask(blocking, signal) {
    const { query, accept = [], every } = this.request;
    let response, text, failure = null;
    try {
      response = await send({ ...this.request, query: { ...query, ...blocking }, accept: [404, ...accept], polling: true }, AbortSignal.any([signal, AbortSignal.timeout(REPLY_TIMEOUT)]));
      text = await response.text();
    } catch (cause) {
      failure = cause;
    }
    const headers = response?.headers ?? failure.headers;
    const lacks = await lacking(this.request, headers, failure, signal);
    if (signal.aborted) return '';
    try {
      if (!failure) this.#take(response.status === 404 ? '' : text);
    } catch (cause) {
      failure = cause;
    }
    if ([401, 403].includes(failure?.status)) [this.loaded, this.data, this.#text] = [false, null, undefined];
    if (!failure || !this.loaded) Object.assign(this, { headers, lacks });
    this.failure = failure;
    this.#refreshing.splice(0).forEach(done => done());
    this.changed();
    const index = headers.get('X-Consul-Index') ?? headers.get('X-Nomad-Index');
    return failure || every || index === '0' ? '' : index;
  }

  #take(text) {
    if (text !== this.#text) {
      const value = text ? JSON.parse(text) : null;
      this.data = value !== null && this.request.shape ? this.request.shape(value, text) : value;
    }
    [this.#text, this.loaded] = [text, true];
  }
}

// The APIs tell a caller without a token nothing of hidden rows, and tell no caller how to see them. So lacking asks which needs the token lacks.
export async function lacking({ api = either(), needs = [], revealsMore }, headers, failure, signal) {
  if (failure?.headers?.has('X-Muster-Bridge')) return needs;
  if (failure?.code === 'unknown-token') return [];
  const hinted = headers.has('X-Muster-Missing-Permission');
  if (!needs.length || !(hinted || (!failure && (revealsMore || session.anonymous)))) return [];
  const answers = await call({ api, method: 'PUT', path: '/v1/muster/acl/check', body: needs, polling: true }, signal).catch(() => null);
  if (!answers) return hinted ? [] : needs;
  return needs.map((need, i) => ({ ...need, ...answers[i] })).filter(need => !need.Allowed);
}

export function sleep(milliseconds, signal) {
  return new Promise(done => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', wake);
      done();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener('abort', wake);
  });
}
