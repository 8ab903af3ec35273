// Turns reports from /status into flat lists of rows, each with its cluster's name.

const historyLength = 60;
const rateMillis = 60000;

// naturally puts prod-2 before prod-10.
const naturally = new Intl.Collator('en', { numeric: true }).compare;

export const streamKey = (s) => JSON.stringify([
  s.cluster, s.prefix, s.apiVersion, s.resource, s.namespace, s.labelSelector, s.fieldSelector, s.format, s.owned && s.state,
]);

// foldStreams makes one row of the streams that several owners have of the same thing, since nothing tells those apart.
const foldStreams = (streams) => [...Map.groupBy(streams, streamKey).values()].map((alike) => ({
  ...alike[0], count: alike.length,
  ...Object.fromEntries(['consumers', 'objects', 'bytes', 'events', 'reconnects'].map((field) => [field, sum(alike, (s) => s[field])])),
}));

// listed are the lists that a cluster has in the report.
export const listed = ['endpoints', 'premises', 'top', 'streams', 'consumers', 'tokens', 'unshared', 'queues', 'reviews', 'shims', 'incidents'];

// summarize takes its rates from the summaries of the last minute, if those are of the same process.
// Over one poll, an event every three seconds would be a rate of 0 or of 1.
export function summarize(report, previous) {
  const now = Date.parse(report.time);
  const before = previous?.started === report.started ? previous : undefined;
  const samples = (before?.samples ?? []).filter((s, i, all) => s.now < now && (now - s.now <= rateMillis || i === all.length - 1));
  const counts = new Map();
  const rate = (key, count) => {
    counts.set(key, count);
    const first = samples.find((s) => s.counts.get(key) <= count);
    return first ? (count - first.counts.get(key)) * 1000 / (now - first.now) : 0;
  };
  const inOrder = report.clusters.toSorted((a, b) => naturally(a.name, b.name));
  const all = (field) => inOrder.flatMap((c) => (c[field] ?? []).map((row) => ({ ...row, cluster: c.name })));
  const rows = Object.fromEntries(listed.map((field) => [field, all(field)]));
  rows.streams = foldStreams(rows.streams);
  for (const s of rows.streams) s.rate = rate(streamKey(s), s.events);

  const oldClusters = new Map(before?.clusters.map((c) => [c.name, c]));
  const clusters = inOrder.map((c) => {
    const old = oldClusters.get(c.name);
    const figures = figuresOf(c, rate(`in ${c.name}`, c.eventsReceived), rate(`out ${c.name}`, c.eventsSent));
    // The first summary has no rates, so it is no part of the history.
    return { ...c, cluster: c.name, figures, history: old ? [...old.history.slice(1 - historyLength), figures] : [] };
  });
  return { ...report, now, clusters, rows, samples: [...samples, { now, counts }] };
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

// byConsumer adds up the last minute of each user and user agent over its clusters, and leaves out those that are idle.
export function byConsumer(top) {
  const active = top.filter((u) => u.watches + u.requests.minute + u.bytes.minute + u.upstream.minute > 0);
  return [...Map.groupBy(active, (u) => JSON.stringify([u.user, u.userAgent])).values()].map((parts) => {
    const minute = (field) => sum(parts, (u) => u[field].minute);
    const causes = parts.flatMap((u) => [...u.causes, { reason: 'overhead', requests: u.overhead }]);
    return {
      user: parts[0].user, userAgent: parts[0].userAgent, clusters: parts.map((u) => u.cluster), watches: sum(parts, (u) => u.watches),
      requests: minute('requests'), bytes: minute('bytes'), events: minute('events'), load: minute('load'),
      upstream: minute('upstream') + minute('overhead'),
      causes: [...Map.groupBy(causes, (c) => c.reason)].map(([reason, all]) => ({ reason, requests: sum(all, (c) => c.requests.minute) }))
        .filter((c) => c.requests > 0).sort((a, b) => b.requests - a.requests),
    };
  });
}
