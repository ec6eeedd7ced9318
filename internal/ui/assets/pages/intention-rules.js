// How the agent matches the names of intentions. Whether a connection is allowed is always asked of the agent.

export const pairOf = row => `${row.SourceName} → ${row.DestinationName}`;

export const foldedPair = row => `${row.SourceName}/${row.DestinationName}`.toLowerCase();

export const isSamePair = (a, b) => a.SourceName === b.SourceName && a.DestinationName === b.DestinationName;

// An intention with Permissions has no Action.
export const actionOf = row => row.Action ?? 'by request';

// plainName leaves out the partition and the namespace that the agent accepts before a name.
export const plainName = text => text.trim().replace(/^(default\/){1,2}/, '');

// covers reports whether one of a row's names stands for a service. A deny covers every letter case.
export const covers = (row, name, service) => name === '*' || name === service || (row.Action === 'deny' && name.toLowerCase() === service.toLowerCase());

// deciding returns the row that decides for two services. The agent lists a row before those that it beats.
export const deciding = (rows, source, destination) => rows.find(row => covers(row, row.SourceName, source) && covers(row, row.DestinationName, destination));
