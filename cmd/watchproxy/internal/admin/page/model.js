// Turns reports from /status into what the page shows.

import { counted, duration, number, tone } from './elements.js';

// A consumer that is this far behind is listed as a problem.
const slowSeconds = 10;

const severity = (state) => ({ bad: 2, warn: 1, good: 0 })[tone(state)];
const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const streamKey = (s) => JSON.stringify([s.cluster, s.prefix, s.apiVersion, s.resource, s.namespace, s.labelSelector, s.fieldSelector, s.format]);
const isShared = (consumer) => consumer.source === 'cache';

// A stream that nobody watches still costs an upstream watch; a refused one has none.
const upstreamWatches = (streams) => streams.filter((s) => s.state !== 'refused').length;
const watchesSaved = (consumers, streams) => Math.max(0, consumers.filter(isShared).length - upstreamWatches(streams));

// summarize takes its rates from the previous summary, if that is of the same process.
export function summarize(report, previous) {
  const now = Date.parse(report.time);
  const before = previous?.started === report.started ? previous : undefined;
  const rate = (count, old) => (old === undefined || now <= before.now ? 0 : Math.max(0, count - old) * 1000 / (now - before.now));
  const all = (field) => (report.clusters ?? []).flatMap((c) => (c[field] ?? []).map((row) => ({ ...row, cluster: c.name })));

  const oldClusters = new Map(before?.clusters.map((c) => [c.name, c]));
  const clusters = (report.clusters ?? []).map((c) => ({
    ...c,
    cluster: c.name,
    streamCount: c.streams?.length ?? 0,
    watches: c.consumers?.length ?? 0,
    saved: watchesSaved(c.consumers ?? [], c.streams ?? []),
    rateIn: rate(c.eventsReceived, oldClusters.get(c.name)?.eventsReceived),
    rateOut: rate(c.eventsSent, oldClusters.get(c.name)?.eventsSent),
  })).sort((a, b) => severity(b.state) - severity(a.state) || b.watches - a.watches);

  const oldEvents = new Map(before?.streams.map((s) => [streamKey(s), s.events]));
  const streams = all('streams').map((s) => ({ ...s, rate: rate(s.events, oldEvents.get(streamKey(s))) }))
    .sort((a, b) => severity(b.state) - severity(a.state) || b.consumers - a.consumers);

  const consumers = all('consumers');
  const totals = {
    shared: consumers.filter(isShared).length,
    upstream: upstreamWatches(streams),
    saved: sum(clusters, (c) => c.saved),
    rateIn: sum(clusters, (c) => c.rateIn),
    rateOut: sum(clusters, (c) => c.rateOut),
    cacheBytes: report.cacheBytes,
  };
  const users = byUser(consumers);
  return {
    now, clusters, streams, users, totals,
    started: report.started,
    version: report.version,
    maxCacheBytes: report.maxCacheBytes,
    watches: consumers.length,
    // The first summary has no rates, so it is no part of the history.
    history: before ? [...before.history.slice(-59), totals] : [],
    unshared: all('unshared').sort((a, b) => b.requests - a.requests),
    queues: all('queues').filter((q) => q.running + q.waiting + q.refused > 0).sort((a, b) => b.waiting - a.waiting),
    reviews: all('reviews').sort((a, b) => b.perMinute - a.perMinute),
    shims: all('shims'),
    problems: [
      ...clusters.flatMap(clusterProblems), ...all('writeLoops').map(loopProblem), ...users.flatMap(lagProblems),
      ...(report.reloadErrors ?? []).map(reloadProblem),
    ].sort((a, b) => severity(b.state) - severity(a.state)),
  };
}

// byUser makes one row of all of a user's watches in a cluster, which keeps thousands readable.
function byUser(consumers) {
  return [...Map.groupBy(consumers, (c) => JSON.stringify([c.cluster, c.user])).values()].map((watches) => ({
    cluster: watches[0].cluster,
    user: watches[0].user,
    watches: watches.length,
    dedicated: watches.filter((c) => !isShared(c)).length,
    resource: [...new Set(watches.map((c) => c.resource))].sort().join(', '),
    lagEvents: watches.reduce((most, c) => Math.max(most, c.lagEvents), 0),
    lagSeconds: watches.reduce((most, c) => Math.max(most, c.lagSeconds), 0),
  })).sort((a, b) => (b.lagSeconds >= slowSeconds) - (a.lagSeconds >= slowSeconds) || b.watches - a.watches || a.user.localeCompare(b.user));
}

// clusterProblems tells an outage once, and not again for each stream that it stops.
function clusterProblems(c) {
  const problem = (state, title, fault) => ({ state, title, cause: fault?.cause, identity: fault?.identity, cure: fault?.cure, manifest: fault?.manifest });
  const failing = c.state === 'down' ? [] : (c.streams ?? []).filter((s) => s.state === 'stale' || (s.state !== 'live' && s.lastError));
  const problems = failing.map((s) => problem(s.state, `Stream of ${s.resource} in ${c.name} is ${s.state}`, s.lastError));
  if (c.state !== 'ready' && !problems.some((p) => p.cause === c.lastError?.cause)) {
    problems.unshift(problem(c.state, `Cluster ${c.name} is ${c.state}`, c.lastError));
  }
  return problems;
}

function loopProblem(loop) {
  const namespaces = (loop.namespaces ?? []).filter(Boolean).join(', ');
  const where = loop.object ? ` to ${loop.object}` : namespaces && ` in ${namespaces}`;
  return {
    state: 'looping',
    title: `Write loop on ${loop.resource} in ${loop.cluster}${loop.braked ? ', braked' : ''}`,
    cause: `${loop.user} makes ${number(loop.writesPerMinute)} writes a minute${where}`,
    cure: 'Look for a controller that reacts to its own writes.',
  };
}

const reloadProblem = (error) => ({ state: 'reload', title: `A change is not in effect: ${error.subject}`, cause: error.message });

function lagProblems(user) {
  if (user.lagSeconds < slowSeconds) return [];
  return [{
    state: 'slow',
    title: `Slow consumer in ${user.cluster}`,
    cause: `${user.user} is ${counted(user.lagEvents, 'event')} and ${duration(user.lagSeconds)} behind`,
  }];
}
