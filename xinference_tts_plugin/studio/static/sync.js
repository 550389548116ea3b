// Keeps the page in step with the studio's record of this visitor. page.py tells what lives where.
window.studio = {
  page: null,
  pressed: 0, // when a button was last pressed, other than Stop
  stops: {},
  answers: {},
  revisions: {}, // of what each page shows
  slots: {},
  applied: {},
  polls: 0,

  open(page) {
    this.page = page;
    forms.store("page", page);
    this.fill({ notice: "" });
    this.poll();
  },

  async poll() {
    if (!this.page || !forms.locale) return;
    clearTimeout(this.timer);
    const number = ++this.polls;
    const { page } = this;
    const sent = { page, locale: forms.locale, stops: { ...this.stops }, answers: { ...this.answers } };
    const request = { method: "POST", body: JSON.stringify(sent), signal: AbortSignal.timeout(8000) };
    const view = await fetch(`${gradio_config.root}/studio/view`, request)
      .then((response) => response.json())
      .catch(() => null);
    if (number !== this.polls) return; // a later one is on its way
    this.timer = setTimeout(() => this.poll(), view?.busy || !view?.slots ? 500 : 1000);
    this.fill({ "connection-notice": view ? "" : forms.notice("error.offline") });
    if (!view) return;
    if (view.run && view.run !== gradio_config.app_id) return location.reload();
    if (view.slots) {
      this.stops = {};
      this.answers = {};
      this.fill(view.slots);
    }
    const isCurrent = view.revision && view.revision === this.revisions[page];
    if (!isCurrent && Date.now() > (this.waitUntil ?? 0)) {
      this.waitUntil = Date.now() + 3000; // for the answer
      document.getElementById(`refresh-${page}`)?.click();
    }
  },

  // A refresh's answer, as updates for Gradio. It holds only for the values that it was made from.
  adopt(text, ...values) {
    const { page, revision, seen, updates, slots } = JSON.parse(text);
    const same = (one, other) => fingerprint(one) === fingerprint(other);
    const unchanged = { __type__: "update" };
    const isStale = seen.some((value, index) => !same(value ?? "", values[index] ?? ""));
    const moves = seen.some((value, index) => "value" in (updates[index] ?? {}) && !same(updates[index].value, value));
    this.revisions[page] = isStale || moves ? null : revision;
    this.waitUntil = 0;
    if (isStale || moves) setTimeout(() => this.poll(), 100);
    if (isStale) return updates.map(() => unchanged);
    this.fill(slots);
    // Leaving out what is the same keeps an open menu open.
    const before = this.applied[page] ?? [];
    this.applied[page] = updates;
    return updates.map((update, index) => {
      const isNew = ([name, value]) =>
        name === "value" ? index >= seen.length || !same(value, seen[index]) : !same(value, before[index]?.[name]);
      return { ...Object.fromEntries(Object.entries(update ?? {}).filter(isNew)), ...unchanged };
    });
  },

  // Gradio builds a tab when it is first shown, so the slots are remembered.
  fill(slots = {}) {
    Object.assign(this.slots, slots);
    for (const [id, html] of Object.entries(this.slots)) {
      const slot = document.getElementById(id);
      if (!slot || slot.html === html) continue;
      const wanted = document.createElement("template");
      wanted.innerHTML = slot.html = html;
      morph(slot, wanted.content);
    }
  },

  press({ target }) {
    const button = target.closest?.("button");
    if (!button || button.classList.contains("unseen")) return;
    const { stop, confirm, close } = button.dataset;
    const job = button.classList.contains("stops") ? button.id.replace("-stop", "") : stop;
    const now = (this.clock = Math.max(Date.now(), (this.clock ?? 0) + 1));
    if (job) this.stops[job] = now;
    else this.pressed = now;
    if (job === "speak") livePlayer.stop();
    if (button.id === "speak") livePlayer.play(now);
    if (!button.closest("#tray")) this.lastButton = button;
    else if (confirm || close) this.lastButton?.focus({ preventScroll: true }); // a question had taken the focus
    if (close === "browser") return forms.warn(null);
    if (confirm || close) this.answers[confirm ?? close] ??= Boolean(confirm);
    if (job || confirm || close) this.poll();
  },
};

// Gradio adds to a file or a table on its way to the server, and may reorder its fields.
const essence = (_, part) => part?.path ?? (part?.headers ? [part.headers, part.data] : part);
const fingerprint = (value) => JSON.stringify(value ?? null, essence);

// Changes only what differs, so that a take keeps playing and a button keeps the focus.
function morph(parent, wanted) {
  const fits = (old, node) =>
    old.nodeName === node.nodeName && old.id === node.id && old.getAttribute?.("src") === node.getAttribute?.("src");
  const unused = [...parent.childNodes];
  const pairs = [...wanted.childNodes].map((node) => {
    const index = unused.findIndex((old) => fits(old, node));
    return [index < 0 ? null : unused.splice(index, 1)[0], node];
  });
  unused.forEach((old) => old.remove());
  pairs.forEach(([old, node], index) => {
    const there = parent.childNodes[index] ?? null;
    if ((old ?? node) !== there) parent.insertBefore(old ?? node, there);
    if (!old) return introduce(node);
    if (!old.attributes) return (old.nodeValue = node.nodeValue);
    old.getAttributeNames().forEach((name) => node.hasAttribute(name) || old.removeAttribute(name));
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    morph(old, node);
  });
}

function introduce(node) {
  (node.matches?.("[autofocus]") ? node : node.querySelector?.("[autofocus]"))?.focus();
  if (node.matches?.("[data-reveal]")) node.scrollIntoView({ block: "nearest" });
}

// Notices stay at the foot of the window, wherever the page is scrolled to.
function addTray() {
  const tray = Object.assign(document.createElement("aside"), { id: "tray" });
  for (const id of ["connection-notice", "server-notice", "launches", "browser-notice", "notice"]) {
    tray.append(Object.assign(document.createElement("div"), { id }));
  }
  document.body.append(tray);
  const makeRoom = () => document.documentElement.style.setProperty("--tray", `${tray.offsetHeight}px`);
  new ResizeObserver(makeRoom).observe(tray);
}

document.addEventListener("click", (event) => studio.press(event), true);
document.addEventListener("visibilitychange", () => studio.poll());
