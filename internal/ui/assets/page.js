// A Page is what one visit to an address keeps between drawings. A view is a function of it,
// called again at every change.

import { queryOf, session } from './api.js';
import { Feed } from './feed.js';
import { Permits } from './permits.js';

export class Page {
  state = {}; // the view's own
  unsaved = false; // the view says so at each drawing
  leaving = false;
  dialog = null; // the one that is open
  permits = new Permits(this);
  #running = new Map();
  #used = new Set();
  #tasks = new Map();

  constructor(hash, redraw) {
    const [, path, query] = hash.match(/^#?\/?([^?]*)\??(.*)$/s);
    this.path = path;
    this.params = Object.fromEntries(new URLSearchParams(query));
    this.redraw = redraw;
  }

  get address() {
    return '#/' + this.path + queryOf(this.params);
  }

  // remember puts a choice in the address, so that a link to it can be shared.
  remember(params) {
    Object.assign(this.params, params);
    history.replaceState(null, '', this.address);
    this.redraw();
  }

  update(state) {
    Object.assign(this.state, state);
    this.redraw();
  }

  // watch returns the feed of a request, which runs for as long as each drawing asks for it.
  watch(request) {
    return this.keep(request, () => new Feed(request, this.redraw));
  }

  // keep is watch for anything that has a stop().
  keep(identity, start) {
    const key = JSON.stringify([identity, session.token]);
    if (!this.#running.has(key)) this.#running.set(key, start());
    this.#used.add(key);
    return this.#running.get(key);
  }

  // refresh asks for all that the page shows again.
  refresh() {
    return Promise.all([...this.#running.values()].map(running => running.refresh?.()));
  }

  // sweep stops what has not been asked for since the last sweep.
  sweep() {
    for (const [key, running] of this.#running) {
      if (!this.#used.has(key)) {
        running.stop();
        this.#running.delete(key);
      }
    }
    this.#used.clear();
  }

  // task returns the state of something that the user starts. What work returns is shown as its outcome.
  task(name) {
    if (!this.#tasks.has(name)) {
      const task = {
        busy: false,
        run: async work => {
          if (task.busy) return;
          Object.assign(task, { busy: true, failure: null, outcome: null });
          this.redraw();
          await work().then(
            outcome => (task.outcome = outcome),
            failure => (task.failure = failure),
          );
          task.busy = false;
          this.redraw();
        },
      };
      this.#tasks.set(name, task);
    }
    return this.#tasks.get(name);
  }

  // go leaves for another address, with no question about unsaved work.
  go(address) {
    this.leaving = true;
    location.hash = address;
  }
}
