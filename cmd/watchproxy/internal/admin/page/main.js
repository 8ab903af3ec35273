// Polls /status and draws it.

import { badge, bytes, counted, duration, element, number, table, tile, tone } from './elements.js';
import { summarize } from './model.js';

const pollMillis = 1000;
const timeoutMillis = 10000;

const filter = document.getElementById('filter');
const rowLimits = { problems: 5, clusters: 10, streams: 10, consumers: 10, unshared: 10, queues: 10, reviews: 10, shims: 10 };
let summary;

const ago = (time) => (time ? `${duration((summary.now - Date.parse(time)) / 1000)} ago` : 'never');
const cluster = ['Cluster', (row) => row.cluster];
const state = ['State', (row) => badge(row.state)];
const count = (heading, field) => [heading, (row) => number(row[field]), 'number'];

function show(id, ...children) {
  const section = document.getElementById(id);
  const next = element('section', '', ...children);
  const selection = getSelection();
  const copying = !selection.isCollapsed && section.contains(selection.anchorNode);
  if (!copying && next.innerHTML !== section.innerHTML) section.replaceChildren(...next.childNodes);
}

function matching(rows) {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  return rows.filter((row) => {
    const text = [row.cluster, row.resource, row.namespace, row.prefix, row.user, row.endpoint].join(' ').toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

function moreButton(id, rows) {
  if (rows.length <= rowLimits[id]) return null;
  const button = element('button', '', `Show more (${number(rows.length - rowLimits[id])} hidden)`);
  button.onclick = () => {
    rowLimits[id] += 100;
    draw();
  };
  return button;
}

function showTable(id, title, note, allRows, columns) {
  const rows = matching(allRows);
  if (rows.length === 0) return show(id);
  show(id, table(title, note, columns, rows.slice(0, rowLimits[id])), moreButton(id, rows));
}

function drawProblems({ problems, clusters }) {
  const card = (p) => element('div', `card problem ${tone(p.state)}`,
    element('h2', '', p.title),
    p.cause && element('p', '', p.identity && `As ${p.identity}: `, p.cause),
    p.cure && element('p', 'quiet', p.cure),
    p.manifest && element('pre', '', p.manifest));
  const calm = clusters.length > 0
    ? { state: 'ready', title: `All is well: ${counted(clusters.length, 'cluster')} ready` }
    : { state: 'loading', title: 'No cluster is served' };
  show('problems', ...(problems.length > 0 ? problems : [calm]).slice(0, rowLimits.problems).map(card), moreButton('problems', problems));
  document.title = problems.length > 0 ? `(${problems.length}) watchproxy` : 'watchproxy';
}

function drawTiles({ totals, history, maxCacheBytes }) {
  const past = (field) => history.map((point) => point[field]);
  const rate = (field) => (history.length > 0 ? `${number(totals[field])}/s` : '…');
  show('tiles',
    tile('Watches saved', number(totals.saved), `${counted(totals.shared, 'watch', 'watches')} on ${counted(totals.upstream, 'stream')}`, past('saved')),
    tile('Events in', rate('rateIn'), 'from clusters', past('rateIn')),
    tile('Events out', rate('rateOut'), 'to consumers', past('rateOut')),
    tile('Cache', bytes(totals.cacheBytes), `of ${bytes(maxCacheBytes)}`, past('cacheBytes')));
}

function draw() {
  if (!summary) return;
  show('about', `${summary.version} · up ${duration((summary.now - Date.parse(summary.started)) / 1000)}`);
  drawProblems(summary);
  drawTiles(summary);
  showTable('clusters', 'Clusters', number(summary.clusters.length), summary.clusters, [
    cluster, state, ['Server', (c) => c.server, 'quiet'], ['Mode', (c) => c.mode],
    ['RBAC', (c) => (c.rbacFollowed ? 'followed' : 'not followed'), 'quiet'],
    count('Streams', 'streamCount'), count('Watches', 'watches'), count('Saved', 'saved'), count('In/s', 'rateIn'), count('Out/s', 'rateOut'),
  ]);
  showTable('streams', 'Streams', counted(summary.totals.upstream, 'shared upstream watch', 'shared upstream watches'), summary.streams, [
    cluster, ['Resource', (s) => s.resource], ['Scope', (s) => [s.prefix, s.namespace || 'all namespaces', s.labelSelector, s.fieldSelector, s.format].filter(Boolean).join(' · '), 'quiet'], state,
    count('Watches', 'consumers'), count('Objects', 'objects'), ['Size', (s) => bytes(s.bytes), 'number'],
    count('Events/s', 'rate'), ['Last contact', (s) => ago(s.lastContact), 'number'], count('Reconnects', 'reconnects'),
  ]);
  showTable('consumers', 'Consumers', `${counted(summary.watches, 'open watch', 'open watches')}, by user`, summary.users, [
    cluster, ['User', (u) => u.user], ['Resources', (u) => u.resource, 'quiet'], count('Watches', 'watches'), count('Dedicated', 'dedicated'),
    ['Lag', (u) => (u.lagEvents > 0 ? `${counted(u.lagEvents, 'event')}, ${duration(u.lagSeconds)}` : 'none'), 'number'],
  ]);
  showTable('unshared', 'Not shared', 'lists and watches that went upstream', summary.unshared, [
    cluster, ['Resource', (u) => u.resource], ['Why', (u) => u.detail || u.reason, 'prose'], count('Requests', 'requests'), ['Last', (u) => ago(u.last), 'number'],
  ]);
  showTable('queues', 'Queues', 'costly work, for which users take turns', summary.queues, [
    cluster, ['Work', (q) => q.work], count('Running', 'running'), count('Waiting', 'waiting'), ['Busiest user', (q) => q.busiestUser ?? ''],
    count('Refused', 'refused'), ['Last refused', (q) => q.lastRefusedUser ?? ''],
  ]);
  showTable('reviews', 'Access reviews', 'requests that access checks sent upstream', summary.reviews, [
    cluster, ['Cause', (r) => r.cause], ['Why', (r) => r.detail, 'prose'], count('A minute', 'perMinute'), count('Total', 'total'),
  ]);
  showTable('shims', 'Shims', 'endpoints that are filled in or filtered', summary.shims, [
    cluster, ['Endpoint', (s) => (s.prefix ? `${s.endpoint} under ${s.prefix}` : s.endpoint)], ['Why', (s) => s.detail, 'prose'],
    count('Answers', 'answers'), ['Last', (s) => ago(s.last), 'number'],
  ]);
}

async function fetchReport() {
  const response = await fetch('status', { signal: AbortSignal.timeout(timeoutMillis) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function poll() {
  const began = performance.now();
  let failure;
  try {
    if (!document.hidden || !summary) summary = summarize(await fetchReport(), summary);
  } catch (error) {
    failure = error;
  }
  // A large report is asked for less often, so that the page costs the proxy little.
  setTimeout(poll, failure ? pollMillis : Math.max(pollMillis, 10 * (performance.now() - began)));
  show('connection', failure ? badge('down', `no answer from the proxy: ${failure.message}`) : badge('live'));
  document.querySelector('main').classList.toggle('outdated', Boolean(failure));
  draw();
}

filter.addEventListener('input', draw);
poll();
