// A Log follows the end of a task's output. Panels show it as they do a Feed.
//
// The output is a series of numbered files, and each frame of the stream says where in which file it ends. A new connection
// starts as far back as the Log keeps, and skips what it has already. So no line is repeated, and none is missing between two that are shown.

import { Failure, send } from './api.js';
import { fromBase64 } from './base64.js';
import { lacking, sleep } from './feed.js';

const START = 64 << 10; // bytes read back from the end
const KEEP = 256 << 10; // characters; past it, the older half goes
const SILENCE = 10000; // the client sends a frame each second
const PAUSE = { failed: 2000, refused: 15000 };
const COLOUR = /\x1b\[[0-9;]*m/g;
const BEGINNING = { file: 0, offset: 0 };

const compare = (a, b) => a.file - b.file || a.offset - b.offset;

export class Log {
  loaded = false;
  data = null;
  headers = new Headers();
  failure = null;
  lacks = [];
  cut = false; // there was output before the text
  absent = ''; // why the client has no such log, or no longer has

  #ended = new AbortController();
  #text = '';
  #decoder = new TextDecoder();
  #position = BEGINNING; // where the text ends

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
      await sleep(this.failure?.status === 403 ? PAUSE.refused : PAUSE.failed, signal);
      attempt.abort();
    }
  }

  async #read(signal) {
    const query = { ...this.request.query, follow: true, origin: 'end', offset: this.loaded ? KEEP : START };
    let reached = null; // by this connection
    for await (const { File, Offset = 0, Data = '', FileEvent } of frames({ ...this.request, query, polling: true }, signal)) {
      const wasCurrent = this.loaded && !this.failure && !this.absent;
      if (File) {
        const bytes = fromBase64(Data);
        const file = Number(File.split('.').at(-1));
        const start = { file, offset: Offset - bytes.length };
        const leavesGap = reached ? file > reached.file + 1 : compare(start, this.#position) > 0;
        if (leavesGap || FileEvent) this.#restartAt(start);
        reached = { file, offset: Offset };
        this.#append(bytes, reached);
      } else if (compare(reached ?? BEGINNING, this.#position) < 0) {
        // A heartbeat comes at the end of the log, so the log was truncated while there was no connection.
        this.#restartAt(BEGINNING);
        return;
      }
      if (wasCurrent && !File) continue;
      Object.assign(this, { loaded: true, failure: null, absent: '', data: this.#text.replace(COLOUR, '') });
      this.changed();
    }
    throw new Failure('The client ended the stream. Connecting again…');
  }

  #restartAt(position) {
    this.#text = '';
    this.#decoder = new TextDecoder();
    this.#position = position;
    this.cut = compare(position, BEGINNING) > 0;
  }

  // #append adds those of the bytes that lie past the text's end.
  #append(bytes, end) {
    if (compare(end, this.#position) <= 0) return;
    const fresh = end.file === this.#position.file ? bytes.slice(this.#position.offset - end.offset) : bytes;
    this.#text += this.#decoder.decode(fresh, { stream: true });
    this.#position = end;
    if (this.#text.length > KEEP) {
      this.#text = this.#text.slice(-KEEP / 2);
      this.cut = true;
    }
  }

  async #fail(failure, signal) {
    if (failure.status === 403) Object.assign(this, { loaded: false, data: null });
    this.lacks = await lacking(this.request, failure.headers ?? new Headers(), failure, signal);
    if (failure.status === 404) Object.assign(this, { loaded: true, failure: null, absent: failure.message });
    else this.failure = failure;
    this.changed();
  }
}

// frames yields the frames of a stream, and fails if nothing at all arrives for a while.
async function* frames(request, signal) {
  const silence = new AbortController();
  const promptly = promise => {
    const timer = setTimeout(() => silence.abort(), SILENCE);
    return promise.finally(() => clearTimeout(timer));
  };
  try {
    const response = await promptly(send(request, AbortSignal.any([signal, silence.signal])));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = '';
    for (let part; !(part = await promptly(reader.read())).done; ) {
      const lines = (unfinished + part.value).split('\n');
      unfinished = lines.pop();
      yield* lines.map(line => JSON.parse(line));
    }
  } catch (cause) {
    if (silence.signal.aborted) throw new Failure('The connection has gone silent. Connecting again…');
    throw cause instanceof Failure ? cause : new Failure('The connection broke. Connecting again…');
  }
}
