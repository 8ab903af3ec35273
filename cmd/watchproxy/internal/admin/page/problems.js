// Finds what needs attention in a summary. A problem is a card: { key, state, title, cluster, cause, items, cure, manifest }.
// One with isWholeCluster concerns all that its cluster has.
// A title is a text, or the two texts that stand around a link to the cluster.

import { tone } from './elements.js';
import { ago, counted, joined, lag, number, since, until } from './format.js';
import { byUser, streamKey } from './model.js';

// A consumer that is this far behind is a problem, as it is for `watchproxy status --unhealthy`.
const slowSeconds = 10;
const maxNamedWatches = 3;

export const isSlow = (watch) => watch.lagSeconds >= slowSeconds;
export const severity = (state) => ({ bad: 2, warn: 1 })[tone(state)] ?? 0;

export function problemsOf({ clusters, rows, reloadErrors, now }) {
  const problems = [
    ...clusters.flatMap(clusterProblems),
    ...clusters.filter((c) => c.passedThrough && c.passedThrough.reason !== 'detached').map(passedProblem),
    ...rows.tokens.flatMap((token) => tokenProblems(token, now)),
    ...clusters.flatMap((c) => c.writeLoops.map((loop) => loopProblem(c.name, loop))),
    ...byUser(rows.consumers.filter(isSlow)).map((user) => lagProblem(user, now)),
    ...rows.incidents.map((incident) => incidentProblem(incident, now)),
    ...rows.queues.filter((q) => q.waiting > 0).map(queueProblem),
    ...(reloadErrors ?? []).map(reloadProblem),
  ];
  for (const p of problems) p.text = [p.title, p.cause, p.searched].flat().join(' ');
  return problems.sort((a, b) => severity(b.state) - severity(a.state));
}

const explained = (fault) => fault && {
  cause: fault.identity ? `As ${fault.identity}: ${fault.cause}` : fault.cause, cure: fault.cure, manifest: fault.manifest,
};

// clusterProblems tells an outage once, and not again for each stream that it stops.
function clusterProblems(c) {
  const problem = (key, state, title, fault, searched) => ({ key, state, title, cluster: c.name, searched, ...explained(fault) });
  const failing = c.state === 'down' ? [] : c.streams.filter((s) => s.state === 'stale' || (s.state !== 'live' && s.lastError));
  const problems = [
    ...(c.endpoints ?? []).filter((e) => e.error).map((e) => problem(e.url, 'unready', [`Endpoint ${e.url} of `, ` is ${e.state}`], e.error)),
    ...failing.map((s) => problem(streamKey(s), s.state, [`Stream of ${s.resource} in `, ` is ${s.state}`], s.lastError, [s.namespace])),
  ];
  const checks = c.failedChecks?.join(', ');
  const isTold = c.state === 'degraded' && !checks && problems.some((p) => p.cause === explained(c.lastError)?.cause);
  if (c.state !== 'ready' && !isTold) {
    const title = ['Cluster ', ` is ${c.state}${checks ? ` (failing: ${checks})` : ''}`];
    problems.unshift({ ...problem('cluster', checks ? 'down' : c.state, title, c.lastError, [c.server]), isWholeCluster: true });
  }
  return problems;
}

export const tokenUser = (token) => token.user || '<proxy>';
export const hasExpired = (token, now) => Date.parse(token.expires) <= now;

function tokenProblems(token, now) {
  const { cluster, id } = token;
  const used = `Last used ${ago(token.lastUsed, now)}.`;
  const expired = hasExpired(token, now);
  return [
    token.lastError && {
      key: `impersonate ${id}`, state: 'refused', cluster, searched: [id], ...explained(token.lastError),
      title: [`The proxy may not impersonate ${token.user || 'a user'} in `],
      items: [`Issued token ${id} gets 403. This card goes when its next request is allowed.`],
    },
    token.expiring && {
      key: `expiry ${id}`, state: expired ? 'expired' : 'expiring', cluster,
      title: [`A token of ${tokenUser(token)} in `, expired ? ` expired ${ago(token.expires, now)}` : ` expires in ${until(token.expires, now)}`],
      cause: `Its ID is ${id}. ${used}`,
      cure: 'Give its consumer a new one from `watchproxy kubeconfig`.',
    },
  ].filter(Boolean);
}

function loopProblem(cluster, loop) {
  const namespaces = (loop.namespaces ?? []).filter(Boolean).join(', ');
  const where = loop.object ? ` to ${loop.object}` : namespaces && ` in ${namespaces}`;
  return {
    key: `loop ${loop.user} ${loop.resource}`, state: 'looping', cluster,
    title: [`Write loop on ${loop.resource} in `, loop.braked ? ', braked' : ''],
    cause: `${loop.user} makes ${number(loop.writesPerMinute)} writes a minute${where}`,
    cure: 'Look for a controller that reacts to its own writes.',
  };
}

function lagProblem({ cluster, user, watches }, now) {
  const name = (w) => joined(`${w.resource} in ${w.namespace || 'all namespaces'}`, w.prefix, w.selector,
    w.source === 'dedicated' && 'dedicated', w.userAgent, w.client && `from ${w.client}`);
  const more = watches.length - maxNamedWatches;
  return {
    key: `lag ${user}`, state: 'slow', cluster, searched: watches.map(name),
    title: ['Slow consumer in '],
    cause: `${user} is behind on ${counted(watches.length, 'watch', 'watches')}:`,
    items: [
      ...watches.slice(0, maxNamedWatches).map((w) => `${lag(w)} behind: ${name(w)} · open for ${since(w.since, now)}`),
      ...(more > 0 ? [`and ${number(more)} more`] : []),
    ],
    cure: 'See whether it is short of CPU or has stopped reading, or whether its access checks go unanswered.',
  };
}

function incidentProblem({ cluster, kind, user, userAgent, client, resource, requests, last, detail }, now) {
  const isRefusal = kind === 'over-limit';
  return {
    key: `${kind} ${user}`, state: kind, cluster, searched: [resource, userAgent, client],
    title: [isRefusal ? 'Requests got 429 in ' : 'A consumer was cut off in '],
    cause: `${user}: ${detail}`,
    items: [`${counted(requests, 'request')}, the last ${ago(last, now)}: ${joined(resource, userAgent, client && `from ${client}`)}`],
  };
}

const queueProblem = ({ cluster, work, waiting, busiestUser }) => ({
  key: `queue ${work}`, state: 'waiting', cluster, title: ['Requests wait their turn in '],
  cause: `${number(waiting)} for ${work} work, most of all those of ${busiestUser}.`,
  cure: 'If this lasts, they get 429. Have that user send fewer large lists and new watches at once, or add a replica.',
});

const passedProblem = ({ name, passedThrough: { reason, detail } }) => ({
  key: 'passed', isWholeCluster: true, state: 'degraded', cluster: name, title: ['Cluster ', ` is passed through (${reason})`], cause: detail,
});

const reloadProblem = ({ subject, message }) => ({ key: subject, state: 'reload', title: `Not in effect: ${subject}`, cause: message });
