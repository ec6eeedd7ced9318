// JSON carries bytes in base64.

export const fromBase64 = text => Uint8Array.from(atob(text), character => character.charCodeAt(0));

export const toBase64 = bytes => btoa(Array.from(bytes, byte => String.fromCharCode(byte)).join(''));
