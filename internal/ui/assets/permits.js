// Permits finds out which of a page's actions the token may take, with one request to each API for all of them.

import { session } from './api.js';

const MAX_QUESTIONS = 256; // in one request

const keyOf = (api, need) => JSON.stringify([api, need]);

export class Permits {
  #wanted = new Map(); // since the last call of ask
  #answers = new Map();

  constructor(page) {
    this.page = page;
  }

  // lacks returns the needs that the token is known not to hold, each with its ToAllow.
  // A need may be a list, of which any one will do. Until there is an answer nothing is lacking, since the agent checks each request.
  lacks(api, needs) {
    if (session.self.AccessorID === '') return [];
    return needs.flatMap(need => {
      const answers = [need].flat().map(one => this.#answer(api, one));
      return answers.every(answer => answer?.Allowed === false) ? [answers[0]] : [];
    });
  }

  #answer(api, need) {
    this.#wanted.set(keyOf(api, need), { api, need });
    return this.#answers.get(keyOf(api, need));
  }

  // ask watches the answers that the last drawing wanted.
  ask() {
    for (const [api, wanted] of Map.groupBy(this.#wanted.values(), ({ api }) => api)) {
      for (let first = 0; first < wanted.length; first += MAX_QUESTIONS) {
        const body = wanted.slice(first, first + MAX_QUESTIONS).map(({ need }) => need);
        const shape = answers => body.map((need, i) => this.#answers.set(keyOf(api, need), { ...need, ...answers[i] }));
        this.page.watch({ api, method: 'PUT', path: '/v1/muster/acl/check', body, shape, every: 10000 });
      }
    }
    this.#wanted.clear();
  }
}
