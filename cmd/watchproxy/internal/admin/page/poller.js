// Asks for /status again and again, and knows how old its last answer is.

const minPauseMillis = 1000;
const maxPauseMillis = 2000;
const hiddenPauseMillis = 30000;
const timeoutMillis = 10000;
const staleMillis = 5000;

export class Poller {
  // failure says why the last request failed, if it did.
  failure = '';
  #onReport;
  #onChange;
  #timer;
  // #askedAt is when the last report was asked for. It is by the wall clock, which goes on while a computer sleeps.
  #askedAt = Date.now();

  constructor(onReport, onChange) {
    this.#onReport = onReport;
    this.#onChange = onChange;
  }

  get ageSeconds() { return (Date.now() - this.#askedAt) / 1000; }

  get isStale() { return this.failure !== '' || (!document.hidden && Date.now() - this.#askedAt > staleMillis); }

  start() {
    document.addEventListener('visibilitychange', () => {
      if (!document.hidden && this.#timer) this.#poll();
      this.#onChange();
    });
    // The age goes on while a request hangs.
    setInterval(this.#onChange, 1000);
    this.#poll();
  }

  async #poll() {
    this.#timer = clearTimeout(this.#timer);
    const began = Date.now();
    try {
      const response = await fetch('status', { signal: AbortSignal.timeout(timeoutMillis) });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      this.#onReport(await response.json());
      [this.#askedAt, this.failure] = [began, ''];
    } catch (error) {
      this.failure = error.name === 'TimeoutError' ? `waited ${timeoutMillis / 1000}s` : error.message;
    }
    // A large report is asked for less often, so that the page costs the proxy little.
    const pause = Math.min(maxPauseMillis, Math.max(minPauseMillis, 10 * (Date.now() - began)));
    this.#timer = setTimeout(() => this.#poll(), document.hidden ? hiddenPauseMillis : pause);
    this.#onChange();
  }
}
