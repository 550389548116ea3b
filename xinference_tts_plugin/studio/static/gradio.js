// Mends Gradio's own components, where it has no setting for that.

// Its words have a switch that only its core module exports.
async function translateGradio() {
  const tag = document.documentElement.lang;
  const files = performance.getEntriesByType("resource").map((entry) => entry.name);
  for (const file of files.filter((name) => /\/assets\/core-[\w-]+\.js$/.test(name))) {
    const { changeLocale, language_choices: known = [] } = await import(file);
    changeLocale?.(known.some(([, code]) => code === tag) ? tag : tag.split("-")[0]);
  }
}
