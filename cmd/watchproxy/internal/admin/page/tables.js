// What the page's tiles and tables show of a view.

import { badge, clusterLink, detail, element, prose, tile } from './elements.js';
import { ago, bytes, counted, joined, lag, number, until } from './format.js';
import { byConsumer, byUser, streamKey, sum } from './model.js';
import { hasExpired, isSlow, severity, tokenUser } from './problems.js';

// balance sets what consumers asked for against what went upstream, and marks a loss.
const balance = (asked, sent, format = number) => element('span', '', `${format(asked)} → `, element('span', sent > asked ? 'loss' : '', format(sent)));

function saving(asked, sent, format) {
  if (sent > asked) return element('span', 'loss', `${format(sent - asked)} more than asked`);
  return `${format(asked - sent)} saved`;
}

export function tilesOf({ clusters, isWhole }, { cacheBytes, maxCacheBytes }) {
  const total = (field) => sum(clusters, (c) => c.figures[field]);
  const points = Math.max(0, ...clusters.map((c) => c.history.length));
  const past = (field) => Array.from({ length: points }, (_, i) => sum(clusters, (c) => c.history.at(i - points)?.[field] ?? 0));
  const balanceTile = (title, asked, sent, format = number) => tile(
    title, balance(total(asked), total(sent), format), saving(total(asked), total(sent), format), past(asked));
  return [
    element('p', 'legend quiet', `Asked of the proxy → sent to ${clusters.length === 1 ? clusters[0].name : counted(clusters.length, 'cluster')}, reviews and probes included`),
    balanceTile('Open watches', 'watches', 'upstreamWatches'),
    balanceTile('Requests a minute', 'requests', 'upstreamRequests'),
    balanceTile('Bytes a minute', 'bytes', 'upstreamBytes', bytes),
    tile('Events out', points > 0 ? `${number(total('eventsOut'))}/s` : '…', points > 0 ? `from ${number(total('eventsIn'))}/s in` : 'to consumers', past('eventsOut')),
    tile(isWhole ? 'Cache' : 'In streams', bytes(isWhole ? cacheBytes : total('streamBytes')), `of ${bytes(maxCacheBytes)}`, past('streamBytes')),
  ];
}

const cluster = ['Cluster', (row) => clusterLink(row.cluster), 'lead'];
const state = ['State', (row) => badge(row.state), 'lead'];
const count = (heading, value) => [heading, (row) => number(value(row)), 'number'];
const worstFirst = (a, b) => severity(b.state) - severity(a.state);

const clusters = (view) => ({
  title: 'Clusters', note: number(view.clusters.length), key: () => '',
  rows: view.clusters.toSorted((a, b) => worstFirst(a, b) || b.figures.watches - a.figures.watches),
  columns: [
    cluster, ['State', (c) => [badge(c.state), detail(c.failedChecks && `failing: ${c.failedChecks.join(', ')}`)], 'lead'],
    ['Server', (c) => [c.endpoints?.find((e) => e.inUse)?.url ?? c.server, detail(joined(`${c.mode} mode`, c.rbacFollowed && 'RBAC followed'))], 'prose'],
    count('Streams', (c) => c.streams.length),
    ['Watches', ({ figures: f }) => balance(f.watches, f.upstreamWatches), 'number'],
    ['Requests/min', ({ figures: f }) => balance(f.requests, f.upstreamRequests), 'number'],
    ['Bytes/min', ({ figures: f }) => balance(f.bytes, f.upstreamBytes, bytes), 'number'],
    ['Upstream requests', ({ balance: b }) => `${number(b.forConsumers.minute)} for consumers, ${counted(b.reviews.minute, 'review')}, ${number(b.own.minute)} own`, 'prose quiet'],
  ],
});

const top = ({ rows }) => ({
  title: 'Heaviest consumers', note: 'in the last minute', key: (u) => [u.user, u.userAgent],
  rows: byConsumer(rows.top).sort((a, b) => b.load - a.load),
  columns: [
    ['Cluster', (u) => (u.clusters.length === 1 ? clusterLink(u.clusters[0]) : counted(u.clusters.length, 'cluster')), 'lead'],
    ['User', (u) => [u.user, detail(u.userAgent)], 'lead prose'], count('Watches', (u) => u.watches),
    ['Requests → upstream', (u) => balance(u.requests, u.upstream), 'number'],
    ['Bytes', (u) => bytes(u.bytes), 'number'], count('Events', (u) => u.events),
    ['Why upstream', (u) => u.causes.map((c) => `${c.reason} ${number(c.requests)}`).join(', '), 'prose quiet'],
  ],
});

const endpoints = ({ rows }) => ({
  title: 'Endpoints', note: 'the API servers that the proxy chooses among', key: (e) => e.url, rows: rows.endpoints,
  columns: [cluster, state, ['URL', (e) => e.url, 'lead prose'], ['In use', (e) => (e.inUse ? 'yes' : 'no')], ['Why', (e) => prose(e.error?.cause), 'prose quiet']],
});

const premises = ({ rows }) => ({
  title: 'Failed premises', note: 'what the proxy checked, and does not rely on', key: (p) => p.name,
  rows: rows.premises.filter((p) => p.state === 'failed'),
  columns: [cluster, ['Premise', (p) => p.name, 'lead'], ['Why', (p) => prose(p.detail), 'prose'], ['What it costs', (p) => prose(p.cost), 'prose quiet']],
});

function streamsNote(streams) {
  const { shared = [], owned } = Object.groupBy(streams.filter((s) => s.state !== 'refused'), (s) => (s.owned ? 'owned' : 'shared'));
  return joined(counted(shared.length, 'shared upstream watch', 'shared upstream watches'),
    owned && `${number(sum(owned, (s) => s.count))} for one consumer alone`);
}

const streams = ({ rows, now }) => ({
  title: 'Streams', key: streamKey, note: streamsNote(rows.streams),
  rows: rows.streams.toSorted((a, b) => worstFirst(a, b) || b.consumers - a.consumers),
  columns: [
    cluster, state,
    ['Resource', (s) => [s.resource, detail(joined(s.prefix, s.namespace || 'all namespaces', s.labelSelector, s.fieldSelector, s.format,
      s.owned && counted(s.count, 'owner')))], 'lead prose'],
    count('Watches', (s) => s.consumers), count('Objects', (s) => s.objects), ['Size', (s) => bytes(s.bytes), 'number'],
    count('Events/s', (s) => s.rate), ['Last contact', (s) => ago(s.lastContact, now), 'number'], count('Reconnects', (s) => s.reconnects),
  ],
});

const consumers = ({ rows }) => ({
  title: 'Watches', note: `${number(rows.consumers.length)} open, by user`, key: (u) => u.user,
  rows: byUser(rows.consumers).sort((a, b) => isSlow(b.watches[0]) - isSlow(a.watches[0]) || b.watches.length - a.watches.length),
  columns: [
    cluster, ['User', (u) => [u.user, detail([...new Set(u.watches.map((w) => w.resource))].sort().join(', '))], 'lead prose'],
    count('Watches', (u) => u.watches.length), count('Not shared', (u) => u.watches.filter((w) => w.source !== 'cache').length),
    ['Lag', ({ watches: [w] }) => element('span', isSlow(w) ? 'loss' : '', w.lagEvents + w.lagSeconds > 0 ? lag(w) : 'none'), 'number'],
  ],
});

function tokenState(token, now) {
  if (token.revoked) return badge('revoked');
  if (hasExpired(token, now)) return badge('expired');
  if (token.lastError) return badge('refused');
  return token.expiring ? badge('expiring') : badge('ready', 'valid');
}

const tokens = ({ rows, now }) => ({
  title: 'Issued tokens', note: 'used in the last hour', key: (t) => t.id,
  rows: rows.tokens.toSorted((a, b) => Date.parse(a.expires) - Date.parse(b.expires)),
  columns: [
    cluster, ['State', (t) => tokenState(t, now), 'lead'], ['User', (t) => [tokenUser(t), detail(t.groups?.join(', '))], 'lead prose'], ['ID', (t) => t.id],
    ['Expires', (t) => [hasExpired(t, now) ? ago(t.expires, now) : `in ${until(t.expires, now)}`, detail(t.expires)], 'number'],
    ['Last used', (t) => ago(t.lastUsed, now), 'number'],
  ],
});

const unshared = ({ rows, now }) => ({
  title: 'Not shared', note: 'lists and watches that went upstream', key: (u) => [u.resource, u.reason],
  rows: rows.unshared.toSorted((a, b) => b.requests - a.requests),
  columns: [
    cluster, ['Resource', (u) => u.resource, 'lead'], ['Why', (u) => prose(u.detail || u.reason), 'prose'],
    count('Requests', (u) => u.requests), ['Last', (u) => ago(u.last, now), 'number'],
  ],
});

const queues = ({ rows }) => ({
  title: 'Queues', note: 'costly work, for which users take turns', key: (q) => q.work,
  rows: rows.queues.filter((q) => q.running + q.waiting + q.refused > 0).sort((a, b) => b.waiting - a.waiting),
  columns: [
    cluster, ['Work', (q) => q.work, 'lead'], count('Running', (q) => q.running), count('Waiting', (q) => q.waiting),
    ['Busiest user', (q) => q.busiestUser, 'prose'], count('Refused', (q) => q.refused), ['Last refused', (q) => q.lastRefusedUser, 'prose'],
  ],
});

const reviews = ({ rows }) => ({
  title: 'Access reviews', note: 'requests that access checks sent upstream', key: (r) => r.cause,
  rows: rows.reviews.toSorted((a, b) => b.perMinute - a.perMinute),
  columns: [cluster, ['Cause', (r) => r.cause, 'lead'], ['Why', (r) => prose(r.detail), 'prose'], count('A minute', (r) => r.perMinute), count('Total', (r) => r.total)],
});

const shims = ({ rows, now }) => ({
  title: 'Shims', note: 'endpoints that are filled in or filtered', key: (s) => [s.prefix, s.endpoint], rows: rows.shims,
  columns: [
    cluster, ['Endpoint', (s) => (s.prefix ? `${s.endpoint} under ${s.prefix}` : s.endpoint), 'lead'], ['Why', (s) => prose(s.detail), 'prose'],
    count('Answers', (s) => s.answers), ['Last', (s) => ago(s.last, now), 'number'],
  ],
});

// tables has a function of the view for each section of index.html that holds a table.
export const tables = { clusters, top, endpoints, premises, streams, consumers, tokens, unshared, queues, reviews, shims };
