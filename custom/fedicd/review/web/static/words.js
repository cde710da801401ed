
// The words of the note that the coder points at: with the mouse, or by typing some of them.
class Words {
  #input = byId("find");
  #folded = "";
  // For each unit of the folded text, the character of the note that it came from.
  #origins = [];
  #changed;
  // Every place that has the words, the one that is meant first.
  spans = [];
  typed = false;

  constructor(text, view, changed) {
    this.#changed = changed;
    this.characters = Array.from(text);
    this.#input.addEventListener("input", () => this.#find());
    document.addEventListener("selectionchange", () => {
      const span = view.selection();
      if (span) this.#set([span], false);
      // A click on a button may end the selection before the button has used it.
      else if (!this.typed && this.spans.length && !document.querySelector("#words:hover")) this.clear();
    });
  }

  get span() {
    return this.spans[0] ?? null;
  }

  step(by) {
    const cut = by > 0 ? 1 : -1;
    this.#set([...this.spans.slice(cut), ...this.spans.slice(0, cut)], true);
  }

  clear() {
    this.#input.value = "";
    this.#set([], this.typed);
    this.typed = false;
  }

  #set(spans, typed) {
    Object.assign(this, { spans, typed });
    // What was typed is marked by redrawing the note, which would end a selection.
    this.#changed(typed);
  }

  static fold(text) {
    return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  }

  #find() {
    if (!this.#origins.length) {
      const parts = this.characters.map(Words.fold);
      this.#folded = parts.join("");
      this.#origins = parts.flatMap((part, place) => Array(part.length).fill(place));
    }
    const wanted = Words.fold(this.#input.value).trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    // To the end of the last word, so that its first letters are enough.
    const pattern = new RegExp(`(?<![\\p{L}\\p{N}])${wanted.replace(/\s+/g, "\\s+")}[\\p{L}\\p{N}]*`, "gu");
    const found = wanted ? [...this.#folded.matchAll(pattern)].slice(0, 200) : [];
    const origin = (index) => this.#origins[index] ?? this.characters.length;
    const spans = found.map((own) => ({ start: origin(own.index), end: origin(own.index + own[0].length) }));
    this.#set(spans.filter((span) => span.start < span.end), true);
  }
}
