// Merges two edits of the same fields.

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

const isObject = value => typeof value === 'object' && value !== null && !Array.isArray(value);
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

// merge returns both edits of base in one. An object is merged key by key, and a list as a sorted set of names.
// Where the two changed one value differently, mine is kept, and `conflicts` has its path and their value.
export function merge(base, mine, theirs) {
  const conflicts = [];
  const merged = (base, mine, theirs, path) => {
    if (same(mine, base)) return theirs;
    if (same(theirs, base) || same(theirs, mine)) return mine;
    if ([base, mine, theirs].every(Array.isArray)) {
      const removed = name => base.includes(name) && !(mine.includes(name) && theirs.includes(name));
      return [...new Set([...mine, ...theirs])].filter(name => !removed(name)).sort();
    }
    if ([base, mine, theirs].every(isObject)) {
      const entries = Object.keys({ ...theirs, ...mine }).map(key => [key, merged(own(base, key), own(mine, key), own(theirs, key), [...path, key])]);
      return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
    }
    conflicts.push({ path, theirs });
    return mine;
  };
  return { fields: merged(base, mine, theirs, []), conflicts };
}
