// The building blocks of the page. Strings only ever become text nodes and the values of attributes.

export const nodes = (children) => children.flat().filter(Boolean)
  .map((child) => (child instanceof Node ? child : new Text(child)));

// element takes a class name, or all of its attributes.
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === 'string' ? { class: attributes } : attributes)) {
    if (value) node.setAttribute(name, value);
  }
  node.append(...nodes(children));
  return node;
}

const tones = { ready: 'good', live: 'good', down: 'bad', stale: 'bad', expired: 'bad', revoked: 'bad', note: 'plain', unchecked: 'plain' };
export const tone = (state) => tones[state] ?? 'warn';
export const badge = (state, label = state) => element('span', `badge ${tone(state)}`, label);

// prose sets what a text has between backticks as code.
export const prose = (text = '') => text.split(/`([^`]+)`/).map((part, i) => (i % 2 === 1 ? element('code', '', part) : part));

// detail is a second, quiet line.
export const detail = (text) => text && element('small', 'quiet', text);

// filterLink's clicks are handled by the page, without loading it again.
export const filterLink = (query, ...children) => element('a', { href: `?${new URLSearchParams(query)}`, 'data-action': 'filter' }, ...children);
export const clusterLink = (cluster) => filterLink({ cluster }, cluster);

function sparkline(values) {
  const shape = (tag, name, value) => {
    const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
    node.setAttribute(name, value);
    return node;
  };
  const svg = shape('svg', 'viewBox', '0 0 100 100');
  svg.setAttribute('preserveAspectRatio', 'none');
  svg.setAttribute('aria-hidden', 'true');
  if (values.length > 1) {
    const top = Math.max(...values, 1);
    const points = values.map((value, i) => `${100 * i / (values.length - 1)},${100 - 100 * value / top}`).join(' ');
    svg.append(shape('polygon', 'points', `0,100 ${points} 100,100`), shape('polyline', 'points', points));
  }
  return svg;
}

export function tile(title, value, note, history) {
  return element('div', 'card tile', element('h2', '', title), element('strong', '', value), element('span', 'quiet', note), sparkline(history));
}

// A column is [heading, cell of a row, class]. On a narrow screen each cell shows its heading, unless its class is lead.
export function table({ title, note, columns, key }, rows) {
  const cell = (row, [heading, content, className]) => element('td', { class: className, 'data-label': heading }, content(row));
  const line = (row) => element('tr', { 'data-key': JSON.stringify([row.cluster, key(row)]) }, columns.map((column) => cell(row, column)));
  return [
    element('h2', '', title, ' ', element('span', 'quiet', note)),
    element('div', 'scroller', element('table', { 'aria-label': title },
      element('thead', '', element('tr', '', columns.map(([heading, , className]) => element('th', { class: className, scope: 'col' }, heading)))),
      element('tbody', '', rows.map(line)))),
  ];
}
