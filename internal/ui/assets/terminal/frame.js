// The screen of a terminal. It is a page of its own because xterm.js needs inline styles, which the console's page forbids.
// That page calls openScreen, which the browser lets only a page of this origin do. packaging/update-xterm updates xterm.js.

import { FitAddon } from '../xterm/addon-fit/addon-fit.mjs';
import { Terminal } from '../xterm/xterm/xterm.mjs';

const SCROLLBACK = 5000; // lines
const OSC = { iconAndTitle: 0, icon: 1, title: 2, hyperlink: 8, clipboard: 52 };

window.openScreen = () => {
  const terminal = new Terminal({
    scrollback: SCROLLBACK,
    fontFamily: 'ui-monospace, "SF Mono", Consolas, "DejaVu Sans Mono", monospace',
    fontSize: 13,
    minimumContrastRatio: 4.5,
    logLevel: 'off',
  });
  for (const code of Object.values(OSC)) terminal.parser.registerOscHandler(code, () => true);
  // The browser gets Shift+Tab, and so moves the focus out.
  terminal.attachCustomKeyEventHandler(event => !(event.key === 'Tab' && event.shiftKey));
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(document.getElementById('screen'));
  fit.fit();
  addEventListener('resize', () => fit.fit());
  return terminal;
};
