// Plays a take's samples as they arrive, each block right behind the one before.
window.livePlayer = {
  context: null,
  request: null,
  sources: new Set(),

  // A browser lets a page make sound only from a click.
  unlock() {
    this.stop();
    this.context ??= new AudioContext();
    this.context.resume();
  },

  stop() {
    this.request?.abort();
    this.sources.forEach((source) => source.stop());
  },

  async play(cue) {
    if (!cue || !this.context) return;
    const { token, rate } = JSON.parse(cue);
    this.stop();
    if (this.context.sampleRate !== rate) {
      // Blocks that were resampled one by one would click at their joins.
      this.context.close();
      this.context = new AudioContext({ sampleRate: rate });
    }
    this.request = new AbortController();
    let odd = new Uint8Array();
    let end = 0;
    try {
      const response = await fetch(`${window.gradio_config.root}/live/${token}`, { signal: this.request.signal });
      const reader = response.body.getReader();
      for (let part = await reader.read(); !part.done; part = await reader.read()) {
        const bytes = new Uint8Array(odd.length + part.value.length);
        bytes.set(odd);
        bytes.set(part.value, odd.length);
        const samples = new Int16Array(bytes.buffer, 0, bytes.length >> 1);
        odd = bytes.slice(samples.byteLength);
        if (samples.length) end = this.schedule(samples, rate, end);
      }
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    }
  },

  schedule(samples, rate, end) {
    const buffer = this.context.createBuffer(1, samples.length, rate);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    source.onended = () => this.sources.delete(source);
    this.sources.add(source);
    // At the start, and after running dry, a little is buffered first.
    const start = end > this.context.currentTime ? end : this.context.currentTime + 0.15;
    source.start(start);
    return start + buffer.duration;
  },
};

// The values that a refresh proposes for a page's controls. What the visitor has chosen since it began stays.
const adopted = new Map(); // by the refresh before, which may have ended since too
window.adopt = (proposals, ...values) =>
  JSON.parse(proposals).map((proposal, index) => {
    const unchanged = { __type__: "update" };
    if (!proposal) return unchanged;
    const { id, seen, value, choices } = proposal;
    const now = values[index] ?? "";
    const isOurs = now === (seen ?? "") || now === adopted.get(id);
    if (choices ? choices.includes(values[index]) : !isOurs) return unchanged;
    adopted.set(id, value);
    return { __type__: "update", value };
  });

// Gradio's own words, such as those of an upload area, have a switch that only its core module exports.
window.followLocale = async (locale) => {
  const tag = locale.replace("_", "-");
  document.documentElement.lang = tag;
  const files = performance.getEntriesByType("resource").map((entry) => entry.name);
  for (const file of files.filter((name) => /\/assets\/core-[\w-]+\.js$/.test(name))) {
    const { changeLocale, language_choices: known = [] } = await import(file);
    changeLocale?.(known.some(([, code]) => code === tag) ? tag : tag.split("-")[0]);
  }
};
