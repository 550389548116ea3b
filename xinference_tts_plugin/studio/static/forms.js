// What the visitor has typed and chosen, kept in the browser's storage, and the page's language.
window.forms = {
  locale: null,

  stored: (name) => JSON.parse(localStorage.getItem(`tts-studio.${name}`)),

  store(name, value) {
    if (!this.isRestored) return;
    try {
      localStorage.setItem(`tts-studio.${name}`, JSON.stringify(value ?? null));
    } catch {
      localStorage.removeItem(`tts-studio.${name}`);
      this.warn("error.not_stored");
    }
  },

  // Updates for the tabs, and for each of the named components.
  async restore(names, pages) {
    await keepGradioInEnglish();
    const isSameRun = this.stored("run") === String(gradio_config.app_id); // uploads go with the studio's process
    const values = names.map((name) => {
      const value = this.stored(name);
      const isFile = [value].flat()[0]?.path;
      if (isFile && !isSameRun) localStorage.removeItem(`tts-studio.${name}`);
      return value === null || (isFile && !isSameRun) ? { __type__: "update" } : value;
    });
    this.isRestored = true;
    this.store("run", String(gradio_config.app_id));
    addTray();
    studio.open(pages.includes(this.stored("page")) ? this.stored("page") : pages[0]);
    return [{ __type__: "update", selected: studio.page }, ...values];
  },

  tie(value, owner) {
    const current = value?.path ?? value ?? "";
    return [!owner || owner === current ? { __type__: "update" } : "", current];
  },

  word: (key) => locales[forms.locale ?? "en_US"][key],

  // A message of the browser's own, or null for none.
  warn(key) {
    this.warning = key;
    studio.fill({ "browser-notice": key ? this.notice(key, true) : "" });
  },

  notice(key, closable) {
    const close = `<button class="close" data-close="browser" aria-label="${this.word("common.close")}"></button>`;
    return `<div class="notice error"><p role="alert">${this.word(key)}</p>${closable ? close : ""}</div>`;
  },

  // `labels` has each component's properties, with their keys.
  translate(locale, labels) {
    if (!(locale in locales)) return labels.map(() => ({ __type__: "update" }));
    this.locale = locale;
    document.title = this.word("app.title");
    document.documentElement.lang = locale.replace("_", "-");
    mend();
    this.warn(this.warning);
    setTimeout(() => studio.poll(), 50);
    const worded = ([name, key]) => [name, key === "app.title" ? `<h1>${this.word(key)}</h1>` : this.word(key)];
    return labels.map((keys) => ({ ...Object.fromEntries(Object.entries(keys).map(worded)), __type__: "update" }));
  },
};
