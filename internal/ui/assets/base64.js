// JSON carries the bytes of a log or a terminal in base64.

export const fromBase64 = text => Uint8Array.from(atob(text), character => character.charCodeAt(0));

// toBase64 takes at most 64 KiB, since each byte becomes an argument.
export const toBase64 = bytes => btoa(String.fromCharCode(...bytes));
