// The building blocks of the page. Strings only ever become text nodes.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child != null && child !== ''));
  return node;
}

const tones = { ready: 'good', live: 'good', down: 'bad', stale: 'bad' };
export const tone = (state) => tones[state] ?? 'warn';
export const badge = (state, label = state) => element('span', `badge ${tone(state)}`, label);

export const number = (n) => n.toLocaleString('en', { maximumFractionDigits: n < 10 ? 1 : 0 });
export const counted = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${number(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return `${Math.floor(Math.max(seconds, 0) / size)}${unit}`;
}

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

// A column is [heading, cell of a row, class].
export function table(title, note, columns, rows) {
  const cell = (row, [, content, className]) => {
    const td = element('td', className, content(row));
    if (td.textContent.length > 40) td.title = td.textContent;
    return td;
  };
  return element('table', '',
    element('caption', '', title, element('span', 'quiet', note)),
    element('thead', '', element('tr', '', ...columns.map(([heading, , className]) => element('th', className, heading)))),
    element('tbody', '', ...rows.map((row) => element('tr', '', ...columns.map((column) => cell(row, column))))));
}
