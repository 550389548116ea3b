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

  // Silences the page, but for one player.
  stop(except) {
    document.querySelectorAll("audio").forEach((audio) => audio !== except && audio.pause());
    this.request?.abort();
    this.sources.forEach((source) => source.stop());
  },

  // `stamp` names the press of Speak. The answer waits for its first audio.
  async play(stamp) {
    this.unlock();
    this.request = new AbortController();
    let odd = new Uint8Array();
    let end = 0;
    try {
      const response = await fetch(`${gradio_config.root}/studio/live/${stamp}`, { signal: this.request.signal });
      const rate = Number(response.headers.get("X-Sample-Rate"));
      if (!rate) return;
      if (this.context.sampleRate !== rate) {
        // Blocks that were resampled one by one would click at their joins.
        this.context.close();
        this.context = new AudioContext({ sampleRate: rate });
      }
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
      // It was stopped, or the connection broke. The take is kept either way.
      if (!["AbortError", "TypeError"].includes(error.name)) throw error;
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

document.addEventListener("play", (event) => livePlayer.stop(event.target), true);
