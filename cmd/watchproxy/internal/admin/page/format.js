// Numbers, sizes and times as the page writes them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });

export const number = (n) => (n < 10 ? tenths : whole).format(n);
export const counted = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${number(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return `${Math.floor(Math.max(seconds, 0) / size)}${unit}`;
}

// The times of a report are set against its own clock, now, since the browser's may be wrong.
export const since = (time, now) => duration((now - Date.parse(time)) / 1000);
export const until = (time, now) => duration((Date.parse(time) - now) / 1000);
export const ago = (time, now) => (time ? `${since(time, now)} ago` : 'never');

export const lag = (watch) => `${watch.lagEvents > 0 ? `${counted(watch.lagEvents, 'event')}, ` : ''}${duration(watch.lagSeconds)}`;
export const joined = (...parts) => parts.filter(Boolean).join(' · ');
