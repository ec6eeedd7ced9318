// An Exec is one command in a task: it joins a screen to the websocket that carries its input and output.

import { about, Failure, path, queryOf, send, session } from '../api.js';
import { fromBase64, toBase64 } from '../base64.js';

const SILENCE = 25000; // the client sends a frame about every 10 seconds
const INPUT_FRAME = 16 << 10; // bytes
const MAX_UNDRAWN = 8 << 20; // bytes; a websocket cannot be paused, so output past this is dropped
const CLOSED_WITH_REASON = 1011;
const NEEDS_WEBSOCKET = 426;

export class Exec {
  state = 'connecting'; // then 'open', and at last 'exited', 'failed' or 'closed'
  silent = false;
  dropped = false; // some output was not shown
  exitCode = null;
  failure = null;

  #request;
  #screen;
  #socket;
  #silence;
  #started = false;
  #undrawn = 0;

  constructor({ allocation, task, command }, changed) {
    this.#request = { api: 'nomad', path: path`/v1/client/allocation/${allocation}/exec`, query: { task, command: JSON.stringify(command), tty: true } };
    this.changed = changed;
  }

  get active() {
    return ['connecting', 'open'].includes(this.state);
  }

  // hasScreen is false of a command that never started, which leaves nothing to read.
  get hasScreen() {
    return this.active || this.#started;
  }

  // attach starts the command once the frame has loaded. It never starts it twice.
  attach(frame) {
    if (!this.active || this.#screen) return;
    try {
      this.#screen = frame.contentWindow.openScreen();
    } catch {
      this.#end('failed', { failure: new Failure("The terminal's files could not be loaded from the agent.") });
      return;
    }
    this.#screen.onData(text => this.#type(new TextEncoder().encode(text)));
    this.#screen.onBinary(text => this.#type(Uint8Array.from(text, character => character.charCodeAt(0))));
    this.#screen.onResize(() => this.#sendSize());
    this.#connect();
  }

  stop() {
    this.#end('closed');
  }

  #connect() {
    const url = new URL((about.Home === 'nomad' ? '..' : 'other') + this.#request.path + queryOf(this.#request.query), location.href);
    url.protocol = url.protocol.replace('http', 'ws');
    // The agent takes the token from the second subprotocol, whose name may not hold a parenthesis, and answers with the first.
    const token = encodeURIComponent(session.token).replaceAll('(', '%28').replaceAll(')', '%29');
    this.#socket = new WebSocket(url, token ? ['muster.console', 'muster.token.' + token] : ['muster.console']);
    this.#socket.onopen = () => this.#opened();
    this.#socket.onmessage = event => this.#receive(JSON.parse(event.data));
    this.#socket.onclose = event => this.#closed(event);
    this.#heard();
  }

  #opened() {
    this.state = 'open';
    this.#started = true;
    this.#heard();
    this.#sendSize();
    this.#screen.focus();
    this.changed();
  }

  #heard() {
    const set = silent => {
      this.silent = silent;
      this.changed();
    };
    if (this.silent) set(false);
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => set(true), SILENCE);
  }

  #receive({ stdout, stderr, exited, result }) {
    this.#heard();
    const data = stdout?.data ?? stderr?.data;
    if (data) this.#show(data);
    if (exited) this.#end('exited', { exitCode: result?.exit_code ?? 0 });
  }

  #show(data) {
    if (this.#undrawn > MAX_UNDRAWN) {
      this.dropped = true;
      this.changed();
      return;
    }
    const bytes = fromBase64(data);
    this.#undrawn += bytes.length;
    this.#screen.write(bytes, () => (this.#undrawn -= bytes.length));
  }

  #type(bytes) {
    for (let at = 0; at < bytes.length; at += INPUT_FRAME) this.#send({ stdin: { data: toBase64(bytes.subarray(at, at + INPUT_FRAME)) } });
  }

  #sendSize() {
    this.#send({ tty_size: { height: this.#screen.rows, width: this.#screen.cols } });
  }

  #send(frame) {
    if (this.state === 'open') this.#socket.send(JSON.stringify(frame));
  }

  async #closed({ code, reason }) {
    if (!this.active) return;
    let failure = new Failure('The connection broke, and the command has no exit code.');
    if (this.state === 'connecting') failure = await this.#refusal();
    else if (code === CLOSED_WITH_REASON) failure = new Failure('The client ended the session: ' + reason);
    this.#end('failed', { failure });
  }

  // A browser hides the reply to a handshake that failed. A plain GET passes the same checks, and runs nothing.
  #refusal() {
    const unexplained = new Failure('The agent would run the command, but the websocket was not opened. ' +
      'A proxy in between must pass websockets on with their Host header, and the agent must allow writes from your address.');
    return send({ ...this.#request, accept: [NEEDS_WEBSOCKET] }, AbortSignal.timeout(SILENCE)).then(() => unexplained, failure => failure);
  }

  #end(state, details) {
    if (!this.active) return;
    Object.assign(this, { state, silent: false }, details);
    clearTimeout(this.#silence);
    this.#socket?.close();
    // The screen stays to be read, and no longer holds the Tab key.
    this.#screen?.attachCustomKeyEventHandler(() => false);
    this.changed();
  }
}
