
// Offsets count code points, while a string's indexes count UTF-16 units.
const pointsIn = (text) => Array.from(text).length;

class NoteView {
  #pane;
  #text = element("div", { id: "text", dir: "auto" });
  #pointers = {};
  #characters = [];
  // For each text node: the characters that it shows, and whether it shows them one for one.
  #places = new Map();
  #marks = [];
  #current = 0;
  // The words that were clicked since the last drawing, which must not scroll away from them.
  #clicked = null;

  // `pane` is the element that scrolls. `choose` gets the key of the words that were clicked.
  constructor(pane, choose) {
    this.#pane = pane;
    for (const side of ["above", "below"]) {
      const button = element("button", { type: "button", id: `evidence-${side}`, hidden: true });
      button.addEventListener("click", () => {
        this.#goTo(this.#outOfSight()[side][0] ?? this.#current);
        // The focus would be lost with the button.
        if (button.hidden) pane.focus({ preventScroll: true });
      });
      this.#pointers[side] = button;
    }
    const holder = (side) => element("div", { className: `pointer ${side}` }, this.#pointers[side]);
    pane.append(holder("above"), this.#text, holder("below"));
    pane.addEventListener("scroll", () => this.#point(), { passive: true });
    new ResizeObserver(() => this.#point()).observe(pane);
    this.#text.addEventListener("click", ({ target }) => {
      const owner = target.closest("[data-key]");
      // Redrawing would undo a selection.
      if (!owner || !getSelection().isCollapsed) return;
      this.#clicked = { key: owner.dataset.key, ...this.#places.get(owner.firstChild) };
      choose(owner.dataset.key);
    });
  }

  show(text) {
    this.#characters = Array.from(text);
    this.draw([], null);
    this.#pane.scrollTop = 0;
  }

  words({ start, end }) {
    return visible(this.#characters.slice(start, end).join(""));
  }

  quotes(evidence) {
    return evidence.map((span) => `“${this.words(span)}”`).join(", ");
  }

  // Each entry is {key, code, evidence}, with a string as its key and its strongest evidence first.
  // All are underlined, but for the one whose key is `chosen`, which is marked and scrolled to.
  draw(entries, chosen) {
    const spans = entries.flatMap((entry) => entry.evidence.map((span) => ({ ...span, entry })));
    const own = spans.filter((span) => span.entry.key === chosen);
    const edges = spans.flatMap((span) => [span.start, span.end]);
    const cuts = [...new Set([0, this.#characters.length, ...edges])].sort((a, b) => a - b);
    const marks = own.map(() => []);
    this.#places.clear();
    const pieces = cuts.slice(1).flatMap((end, index) => {
      const start = cuts[index];
      const covers = (span) => span.start <= start && end <= span.end;
      const marked = own.find(covers);
      const span = marked ?? spans.find(covers);
      const nodes = this.#nodes(start, end);
      if (!span) return nodes;
      const piece = element(marked ? "mark" : "span", { title: span.entry.code }, ...nodes);
      piece.dataset.key = span.entry.key;
      own.forEach((each, rank) => covers(each) && marks[rank].push(piece));
      return [piece];
    });
    const whole = document.createDocumentFragment();
    for (const piece of pieces) whole.append(piece);
    this.#text.replaceChildren(whole);
    this.#marks = marks.filter((each) => each.length);
    const clicked = this.#clicked?.key === chosen ? this.#clicked.start : null;
    const isClicked = (piece) => this.#places.get(piece.firstChild)?.start === clicked;
    this.#clicked = null;
    this.#goTo(Math.max(this.#marks.findIndex((each) => each.some(isClicked)), 0));
  }

  // To the chosen code's next or previous evidence. Returns [its rank, how many there are].
  step(by) {
    const count = this.#marks.length;
    if (count) this.#goTo((this.#current + by + count) % count);
    return [this.#current, count];
  }

  // The characters that are selected in the note, without the space around them, or null.
  selection() {
    const selected = getSelection();
    if (selected.isCollapsed) return null;
    const range = selected.getRangeAt(0);
    const touched = [...this.#places].filter(([node]) => range.intersectsNode(node));
    if (!touched.length) return null;
    const edge = ([node, place], container, offset, otherwise) => {
      if (node !== container) return place[otherwise];
      if (place.exact) return place.start + pointsIn(node.data.slice(0, offset));
      return offset ? place.end : place.start;
    };
    let start = edge(touched[0], range.startContainer, range.startOffset, "start");
    let end = edge(touched.at(-1), range.endContainer, range.endOffset, "end");
    while (start < end && /\s/.test(this.#characters[start])) start++;
    while (start < end && /\s/.test(this.#characters[end - 1])) end--;
    return start < end ? { start, end } : null;
  }

  select({ start, end }) {
    const places = [...this.#places];
    const point = ([node, place], offset) => {
      const before = Array.from(node.data).slice(0, offset - place.start).join("");
      return [node, place.exact || offset === place.start ? before.length : node.length];
    };
    const first = point(places.find(([, place]) => start < place.end), start);
    const last = point(places.find(([, place]) => end <= place.end), end);
    getSelection().setBaseAndExtent(...first, ...last);
    const box = getSelection().getRangeAt(0).getBoundingClientRect();
    if (this.#sideOf(box)) this.#centre(box);
  }

  #nodes(start, end) {
    const text = this.#characters.slice(start, end).join("");
    return text.split(new RegExp(`(${UNSEEN.source})`)).flatMap((part, index) => {
      if (!part) return [];
      const node = document.createTextNode(visible(part));
      this.#places.set(node, { start, end: (start += pointsIn(part)), exact: index % 2 === 0 });
      return [node];
    });
  }

  #goTo(rank) {
    this.#current = rank;
    const current = this.#marks[rank] ?? [];
    for (const piece of this.#marks.flat()) piece.classList.toggle("current", current.includes(piece));
    const box = current[0]?.getBoundingClientRect();
    if (box && this.#sideOf(box)) this.#centre(box);
    this.#point();
  }

  #centre(box) {
    const pane = this.#pane.getBoundingClientRect();
    this.#pane.scrollTop += box.top - (pane.top + pane.height / 2);
  }

  #sideOf(box) {
    const pane = this.#pane.getBoundingClientRect();
    if (box.top < pane.top) return "above";
    return box.top + Math.min(box.height, 30) > pane.bottom ? "below" : null;
  }

  // The ranks of the marks on either side of what shows, the nearest first.
  #outOfSight() {
    const boxes = this.#marks.map((pieces) => pieces[0].getBoundingClientRect());
    const ranks = [...boxes.keys()].sort((a, b) => boxes[a].top - boxes[b].top);
    const on = (side) => ranks.filter((rank) => this.#sideOf(boxes[rank]) === side);
    return { above: on("above").reverse(), below: on("below") };
  }

  #point() {
    const { above, below } = this.#outOfSight();
    Object.assign(this.#pointers.above, {
      hidden: !above.length,
      textContent: _("↑ More evidence above: %(count)s", { count: above.length }),
    });
    Object.assign(this.#pointers.below, {
      hidden: !below.length,
      textContent: _("↓ More evidence below: %(count)s", { count: below.length }),
    });
  }
}
