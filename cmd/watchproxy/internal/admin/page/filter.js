// The filter, which lives in the page's address: ?cluster=NAME&q=WORDS.

import { listed } from './model.js';
import { problemsOf } from './problems.js';

export function readFilter() {
  const query = new URLSearchParams(location.search);
  return { cluster: query.get('cluster') ?? '', q: query.get('q') ?? '' };
}

export function addressOf(filter) {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  return query.size > 0 ? `?${query}` : location.pathname;
}

const searched = [
  'cluster', 'server', 'url', 'state', 'resource', 'namespace', 'prefix', 'selector', 'labelSelector', 'fieldSelector',
  'user', 'userAgent', 'client', 'busiestUser', 'id', 'endpoint', 'reason', 'text',
];

// narrow returns the part of a summary that the filter keeps. A word that is a cluster's whole name picks
// that cluster and no other. A row must have each of the other words somewhere.
export function narrow(summary, filter) {
  const names = new Set(summary.clusters.map((c) => c.name.toLowerCase()));
  const typed = filter.q.toLowerCase().split(/\s+/).filter(Boolean);
  const picked = typed.filter((word) => names.has(word));
  const words = typed.filter((word) => !names.has(word));
  const inCluster = ({ cluster }) => cluster === undefined
    || ((!filter.cluster || cluster === filter.cluster) && (picked.length === 0 || picked.includes(cluster.toLowerCase())));
  const hasWord = (row, word) => searched.some((field) => row[field]?.toLowerCase().includes(word));
  const matches = (row) => inCluster(row) && words.every((word) => hasWord(row, word));

  const rows = Object.fromEntries(listed.map((field) => [field, summary.rows[field].filter(matches)]));
  const allProblems = problemsOf(summary);
  // Whoever looks at a part of a cluster needs to know that all of it is down.
  const looked = new Set(Object.values(rows).flat().map((row) => row.cluster));
  const isLookedAt = (p) => inCluster(p) && (Boolean(filter.cluster) || picked.length > 0 || looked.has(p.cluster));
  const problems = allProblems.filter((p) => matches(p) || (p.isWholeCluster && isLookedAt(p)));
  const involved = new Set([...looked, ...problems.map((p) => p.cluster)]);
  const clusters = summary.clusters.filter((c) => involved.has(c.name) || matches(c));
  return {
    now: summary.now, clusters, rows, problems,
    isFiltered: Boolean(filter.cluster) || typed.length > 0,
    isWhole: clusters.length === summary.clusters.length,
    hiddenProblems: allProblems.length - problems.length,
  };
}
