// Turns reports from /status into flat lists of rows, each with its cluster's name.

const historyLength = 60;

export const streamKey = (s) => JSON.stringify([s.cluster, s.prefix, s.apiVersion, s.resource, s.namespace, s.labelSelector, s.fieldSelector, s.format]);

// listed are the lists that a cluster has in the report.
export const listed = ['endpoints', 'premises', 'top', 'streams', 'consumers', 'tokens', 'unshared', 'queues', 'reviews', 'shims'];

// summarize takes its rates from the previous summary, if that is of the same process.
export function summarize(report, previous) {
  const now = Date.parse(report.time);
  const before = previous?.started === report.started ? previous : undefined;
  const rate = (count, old) => (old === undefined || now <= before.now ? 0 : Math.max(0, count - old) * 1000 / (now - before.now));
  const all = (field) => report.clusters.flatMap((c) => (c[field] ?? []).map((row) => ({ ...row, cluster: c.name })));
  const rows = Object.fromEntries(listed.map((field) => [field, all(field)]));

  const oldEvents = new Map(before?.rows.streams.map((s) => [streamKey(s), s.events]));
  for (const s of rows.streams) s.rate = rate(s.events, oldEvents.get(streamKey(s)));

  const oldClusters = new Map(before?.clusters.map((c) => [c.name, c]));
  const clusters = report.clusters.map((c) => {
    const old = oldClusters.get(c.name);
    const figures = figuresOf(c, rate(c.eventsReceived, old?.eventsReceived), rate(c.eventsSent, old?.eventsSent));
    // The first summary has no rates, so it is no part of the history.
    return { ...c, cluster: c.name, figures, history: old ? [...old.history.slice(1 - historyLength), figures] : [] };
  });
  return { ...report, now, clusters, rows };
}

// figuresOf returns what can be added up over clusters.
function figuresOf({ balance, streams }, eventsIn, eventsOut) {
  return {
    watches: balance.watches, upstreamWatches: balance.upstreamWatches,
    requests: balance.requests.minute, upstreamRequests: balance.upstreamRequests.minute,
    bytes: balance.bytes.minute, upstreamBytes: balance.upstreamBytes.minute,
    streamBytes: sum(streams, (s) => s.bytes + s.historyBytes), eventsIn, eventsOut,
  };
}

export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

// byUser makes one row of all of a user's watches in a cluster, the slowest first, which keeps thousands readable.
export function byUser(consumers) {
  return [...Map.groupBy(consumers, (c) => JSON.stringify([c.cluster, c.user])).values()].map((watches) => ({
    cluster: watches[0].cluster,
    user: watches[0].user,
    watches: watches.sort((a, b) => b.lagSeconds - a.lagSeconds),
  }));
}
