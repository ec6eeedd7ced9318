// An Excerpt is the start of a file, read once. Panels show it as they do a Feed.

import { send } from '../../api.js';

export const MAX_EXCERPT = 256 << 10; // bytes

export class Excerpt {
  loaded = false;
  data = null; // its text, which is null if the file is binary, and whether that was cut
  headers = new Headers();
  failure = null;
  lacks = [];
  #ended = new AbortController();

  constructor(request, changed) {
    this.request = request;
    this.changed = changed;
    this.refresh();
  }

  stop() {
    this.#ended.abort();
  }

  async refresh() {
    try {
      const response = await send({ ...this.request, query: { ...this.request.query, limit: MAX_EXCERPT + 1 } }, this.#ended.signal);
      const bytes = new Uint8Array(await response.arrayBuffer());
      const cut = bytes.length > MAX_EXCERPT;
      Object.assign(this, { loaded: true, failure: null, data: { text: textOf(bytes.subarray(0, MAX_EXCERPT), cut), cut } });
    } catch (failure) {
      Object.assign(this, { loaded: false, failure, data: null });
    }
    this.changed();
  }
}

// A text that was cut may end in the middle of a character.
function textOf(bytes, cut) {
  try {
    return bytes.includes(0) ? null : new TextDecoder('utf-8', { fatal: true }).decode(bytes, { stream: cut });
  } catch {
    return null;
  }
}
