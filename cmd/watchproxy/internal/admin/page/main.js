// Draws the page, and handles its clicks.

import { badge, clusterLink, element, filterLink, nodes, prose, table, tone } from './elements.js';
import { addressOf, narrow, readFilter } from './filter.js';
import { counted, duration, number, since } from './format.js';
import { summarize } from './model.js';
import { patch } from './patch.js';
import { Poller } from './poller.js';
import { tables, tilesOf } from './tables.js';

const copiedMillis = 2000;
const moreRows = 100;

const input = document.getElementById('filter');
// extraRows has the rows that "Show more" has added, by section.
const extraRows = {};
let summary;
let view;
// copied is the manifest whose button was just pressed, and what came of it.
let copied;

const poller = new Poller((report) => {
  summary = summarize(report, summary);
  draw();
}, drawState);

const show = (id, ...children) => patch(document.getElementById(id), nodes(children));
// On a narrow screen, as style.css has it, a row takes several lines.
const narrowScreen = matchMedia('(max-width: 760px)');
const firstRows = (id) => (narrowScreen.matches ? 3 : { problems: 5 }[id] ?? 10);
const rowLimit = (id) => firstRows(id) + (extraRows[id] ?? 0);

// moreButton stays once it has been pressed, and so keeps the keyboard's focus.
function moreButton(id, rows) {
  if (rows.length <= firstRows(id)) return null;
  const hidden = rows.length - rowLimit(id);
  const attributes = { class: 'more', 'data-action': hidden > 0 ? 'more' : 'fewer', value: id };
  return element('button', attributes, hidden > 0 ? `Show more (${number(hidden)} hidden)` : 'Show fewer');
}

function card({ key, state, title, cluster, cause, items, cure, manifest }) {
  return element('div', { class: `card problem ${tone(state)}`, 'data-key': JSON.stringify([cluster, key]) },
    element('h2', '', Array.isArray(title) ? [title[0], clusterLink(cluster), title[1]] : title),
    cause && element('p', '', prose(cause)),
    items && element('ul', '', items.map((item) => element('li', '', item))),
    cure && element('p', 'quiet', prose(cure)),
    manifest && element('div', 'manifest',
      element('button', { 'data-action': 'copy' }, copied?.manifest === manifest ? copied.outcome : 'Copy'),
      element('pre', '', manifest)));
}

// findings are the lines that `watchproxy status` opens with. They are of the whole proxy, so a filter hides them.
function findings({ summary: lines = [], hasPeers }) {
  const replica = { topic: 'Replica', text: 'this page shows only one; `watchproxy status --namespace NAMESPACE` adds up all' };
  return lines.length > 0 && element('dl', '', [...lines, ...(hasPeers ? [replica] : [])].flatMap(({ topic, text, warning }) => [
    element('dt', 'quiet', topic), element('dd', warning ? 'loss' : '', prose(text)),
  ]));
}

// verdict is the card for a view that has no problem. It is green only if the page knows that there is none.
function verdict() {
  if (summary.clusters.length === 0) return { key: 'none', state: 'loading', title: 'No cluster is served' };
  if (view.clusters.length === 0) return { key: 'empty', state: 'note', title: 'Nothing matches the filter' };
  if (view.hiddenProblems > 0) return { key: 'hidden', state: 'note', title: 'No problem matches the filter' };
  return { key: 'well', state: 'ready', title: `All is well: ${counted(view.clusters.length, 'cluster')} ready` };
}

// drawState draws all that depends on the age of the data.
function drawState() {
  const { isStale, failure, ageSeconds } = poller;
  const age = summary ? `data from ${duration(ageSeconds)} ago` : 'no data yet';
  show('state', isStale ? badge('stale') : badge(summary ? 'live' : 'loading'));
  show('age', isStale && age);
  document.body.classList.toggle('outdated', isStale);

  const problems = view?.problems ?? [];
  const outdated = isStale && {
    key: 'outdated', state: 'stale', title: `This page is out of date: ${age}`,
    cause: failure ? `There is no answer from the proxy (${failure}). The page keeps asking.` : 'The proxy is slow to answer.',
  };
  const first = outdated || (view && problems.length === 0 && verdict());
  show('problems', first && card(first), problems.slice(0, rowLimit('problems')).map(card), moreButton('problems', problems));
  const mark = isStale ? 'stale' : problems.length + (view?.hiddenProblems ?? 0);
  document.title = mark ? `(${mark}) watchproxy` : 'watchproxy';
}

function draw() {
  if (!summary) return;
  const filter = readFilter();
  view = narrow(summary, filter);
  show('about', `${summary.version} · up ${since(summary.started, summary.now)}`);
  show('scope', view.isFiltered && [
    filter.cluster && element('strong', '', `Cluster ${filter.cluster}`),
    element('span', 'quiet', `Showing ${number(view.clusters.length)} of ${counted(summary.clusters.length, 'cluster')}`),
    view.hiddenProblems > 0 && element('span', 'loss', `${counted(view.hiddenProblems, 'problem')} hidden`),
    filterLink({}, 'Clear the filter'),
  ]);
  show('summary', !view.isFiltered && findings(summary));
  show('tiles', view.clusters.length > 0 && tilesOf(view, summary));
  const links = [];
  for (const [id, describe] of Object.entries(tables)) {
    const { rows, ...layout } = describe(view);
    show(id, rows.length > 0 && table(layout, rows.slice(0, rowLimit(id))), moreButton(id, rows));
    if (rows.length > 0) links.push(element('a', { href: `#${id}`, 'data-key': id }, layout.title));
  }
  show('sections', links);
  drawState();
}

function followAddress() {
  input.value = readFilter().q;
  draw();
}

// copy falls back on the selection, since a page that is not on localhost gets no clipboard over plain HTTP.
async function copy(pre) {
  try {
    await navigator.clipboard.writeText(pre.textContent);
    return 'Copied';
  } catch {
    getSelection().selectAllChildren(pre);
    return document.execCommand('copy') ? 'Copied' : 'Press Ctrl+C';
  }
}

const actions = {
  more(button) {
    extraRows[button.value] = (extraRows[button.value] ?? 0) + moreRows;
    draw();
  },
  fewer(button) {
    extraRows[button.value] = 0;
    draw();
  },
  filter(link, event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // for another tab
    event.preventDefault();
    history.pushState(null, '', link.search || location.pathname);
    followAddress();
    scrollTo(0, 0);
  },
  async copy(button) {
    const pre = button.nextElementSibling;
    copied = { manifest: pre.textContent, outcome: await copy(pre) };
    drawState();
    setTimeout(() => { copied = undefined; }, copiedMillis);
  },
};

document.addEventListener('click', (event) => {
  const target = event.target.closest('[data-action]');
  if (target) actions[target.dataset.action](target, event);
});
input.addEventListener('input', () => {
  history.replaceState(null, '', addressOf({ ...readFilter(), q: input.value }));
  draw();
});
addEventListener('popstate', followAddress);
// A link's section must not land under the header, whose height depends on how it wraps.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.scrollPaddingTop = `${target.offsetHeight + 8}px`;
}).observe(document.querySelector('header'));
narrowScreen.addEventListener('change', draw);
followAddress();
poller.start();
