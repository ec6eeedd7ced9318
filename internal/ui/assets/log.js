// A Log follows the end of a task's output. Panels show it as they do a Feed.

import { send } from './api.js';
import { lacking, sleep } from './feed.js';

const START = 64 << 10; // bytes read back from the end
const KEEP = 256 << 10; // characters; past it, the older half goes
const COLOUR = /\x1b\[[0-9;]*m/g;

export class Log {
  loaded = false;
  data = null;
  headers = new Headers();
  failure = null;
  lacks = [];
  #ended = new AbortController();

  constructor(request, changed) {
    this.request = request;
    this.changed = changed;
    this.#follow();
  }

  stop() {
    this.#ended.abort();
  }

  async #follow() {
    while (!this.#ended.signal.aborted) {
      // A hidden tab gives its connection back.
      const attempt = new AbortController();
      const signal = AbortSignal.any([this.#ended.signal, attempt.signal]);
      document.addEventListener('visibilitychange', () => attempt.abort(), { signal });
      if (!document.hidden) await this.#read(signal).catch(failure => signal.aborted || this.#fail(failure, signal));
      await sleep(this.failure?.status === 403 ? 15000 : 5000, signal);
      attempt.abort();
    }
  }

  async #read(signal) {
    const query = { ...this.request.query, follow: true, plain: true, origin: 'end', offset: START };
    const response = await send({ ...this.request, query, polling: true }, signal);
    Object.assign(this, { loaded: true, failure: null, data: this.data ?? '' });
    this.changed();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = '', part; !(part = await reader.read()).done; this.changed()) {
      text += part.value.replace(COLOUR, '');
      this.data = text = text.length > KEEP ? text.slice(-KEEP / 2) : text;
    }
  }

  async #fail(failure, signal) {
    if (failure.status === 403) [this.loaded, this.data] = [false, null];
    this.lacks = await lacking(this.request, failure.headers ?? new Headers(), failure, signal);
    this.failure = failure;
    this.changed();
  }
}
