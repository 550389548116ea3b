// Mends Gradio's own components, where it has no setting for that.

// Gradio translates some of its words, and only when a component first appears. So it stays in English, and `mend`
// translates them all. Only its core module exports the switch.
async function keepGradioInEnglish() {
  const files = performance.getEntriesByType("resource").map((entry) => entry.name);
  for (const file of files.filter((name) => /\/assets\/core-[\w-]+\.js$/.test(name))) {
    await (await import(file)).changeLocale?.("en");
  }
}

const WORDS = [
  [/^Reset to default value$/, "widget.reset"],
  [/^Copy$/, "widget.copy"],
  [/^(File upload|Upload file|Click to upload or drop files|common\.upload|Drop an audio file here to upload)$/, "widget.upload"],
  [/^Drop (File|Audio) Here$/, "widget.drop"],
  [/^- or -$/, "widget.or"],
  [/^Click to Upload$/, "widget.click"],
  [/^(Clear|Remove this file)$/, "widget.remove"],
  [/^Play$/, "widget.play"],
  [/^Stop$/, "common.stop"],
  [/^Resume$/, "train.resume"],
  [/^No microphone found$/, "widget.no_microphone"],
  [/^Static column$/, "widget.read_only"],
  [/^Table actions$/, "widget.table"],
  [/^Record( audio)?$/, "widget.record"],
  [/^Select input device$/, "widget.microphone"],
  [/^[Pp]ause$/, "widget.pause"],
  [/^Adjust volume$/, "widget.volume"],
  [/^Adjust playback speed/, "common.speed"],
  [/^Skip backwards/, "widget.back"],
  [/^Skip forward/, "widget.forward"],
  [/^Reset audio$/, "widget.undo"],
  [/^Trim( audio to selection)?$/, "widget.trim"],
  [/^Cancel$/, "common.cancel"],
  [/^More tabs$/, "widget.more"],
];
// Its error messages are hidden, and ours take their place.
const ERRORS = [
  [/^offline$|Connection/, null],
  [/^Invalid file type/, "error.bad_clip"],
  [/microphone|media devices/i, "error.microphone"],
  [/size|too large|limit/i, "error.too_large"],
  [/cookies/, "error.cookies"],
  [/^/, "error.page"],
];

function report(error) {
  const [, key] = ERRORS.find(([pattern]) => pattern.test(error));
  if (key) forms.warn(key);
}

// Remembers what it has written, so that the next language can replace that too.
function reword(owner, place, text, write) {
  const earlier = (owner.words ??= {})[place];
  const key = earlier?.text === text ? earlier.key : WORDS.find(([pattern]) => pattern.test(text.trim()))?.[1];
  if (!key) return;
  owner.words[place] = { key, text: forms.word(key) };
  if (text !== forms.word(key)) write(forms.word(key));
}

function mend() {
  for (const element of document.querySelectorAll("gradio-app [aria-label]:not([role=option], td, [data-slot] *)")) {
    for (const name of ["aria-label", "title"].filter((name) => element.hasAttribute(name))) {
      reword(element, name, element.getAttribute(name), (text) => element.setAttribute(name, text));
    }
    if (element.matches("#clip input:not([accept*=video])")) element.accept += ", video/*";
  }
  for (const element of document.querySelectorAll(":is(#clip, #document, #train-files) :is(button, button .wrap, .or, option)")) {
    for (const node of [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE)) {
      reword(node, "text", node.nodeValue, (text) => (node.nodeValue = text));
    }
  }
  for (const toast of document.querySelectorAll("[data-testid=toast-text]:not([data-seen])")) {
    toast.dataset.seen = "";
    report(toast.textContent.trim());
  }
  studio.fill();
}

let isMendDue = false;
new MutationObserver(() => {
  if (isMendDue || !forms.locale) return;
  isMendDue = true;
  requestAnimationFrame(() => ((isMendDue = false), mend()));
}).observe(document.documentElement, { childList: true, subtree: true, attributeFilter: ["aria-label"] });

// A browser calls a WebM or MP4 recording a video, which the audio component would refuse.
for (const kind of ["change", "drop"]) {
  const retype = ({ target, dataTransfer }) => {
    for (const file of (target.closest?.("#clip") && (dataTransfer ?? target).files) || []) {
      Object.defineProperty(file, "type", { value: file.type.replace(/^video/, "audio"), configurable: true });
    }
  };
  document.addEventListener(kind, retype, true);
}

// A menu handles a key only after it has lost the focus, and so Tab would open it again.
const keepFromMenus = (event) =>
  ["Tab", "Shift"].includes(event.key) && event.target.role === "combobox" && event.stopPropagation();
document.addEventListener("keydown", keepFromMenus, true);

// After a call that got no answer, Gradio would reload the page. One that never ends would block the next.
const plainFetch = window.fetch;
window.fetch = async (url, options) => {
  if (!String(url).includes("/run/predict")) return plainFetch(url, options);
  try {
    const response = await plainFetch(url, { ...options, signal: AbortSignal.timeout(90_000) });
    const answer = await response.json();
    if (!response.ok) report(answer.error ?? "");
    return Response.json(answer, response);
  } catch {
    return Response.json({ error: "offline" }, { status: 503 });
  }
};
