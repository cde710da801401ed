
// The dialog in which a coder searches for a code, or chooses among a few.
class Picker {
  #dialog = byId("picker");
  #input = byId("picker-words");
  #list = byId("picker-list");
  #found = [];
  #active = 0;
  #request = null;
  #latest = Promise.resolve();

  constructor() {
    this.#input.addEventListener("input", () => this.#search());
    this.#dialog.addEventListener("change", ({ target }) => {
      if (target.name !== "kind") return;
      this.#request.kind = target.value;
      this.#search();
    });
    this.#input.addEventListener("keydown", async (event) => {
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!by && event.key !== "Enter") return;
      event.preventDefault();
      // A quick typist is ahead of the list, and means the one that is coming.
      await this.#latest;
      if (by) this.#activate(Math.max(0, Math.min(this.#active + by, this.#found.length - 1)));
      else this.#choose(this.#found[this.#active]);
    });
    byId("picker-close").addEventListener("click", () => this.#dialog.close());
  }

  // `request` has title, kind and done(kind, found). It may have words to search for, `first`
  // to say what is listed without any, and eitherKind.
  open(request) {
    this.#request = request;
    byId("picker-title").textContent = request.title;
    byId("picker-kinds").hidden = !request.eitherKind;
    this.#dialog.querySelector(`[name=kind][value=${request.kind}]`).checked = true;
    this.#input.value = request.words ?? "";
    this.#show([], "");
    this.#dialog.showModal();
    this.#input.focus();
    this.#input.select();
    this.#search();
  }

  #search(refining = null) {
    const { kind, first } = this.#request;
    const words = this.#input.value.trim();
    const own = (this.#latest = ask("/codes", "POST", { kind, ...(words ? { words } : first) }).then(
      (found) => {
        if (own !== this.#latest) return;
        const none = words ? _("No code matches. Try other words, or type the code.") : "";
        const more = refining ? _("%(code)s needs more characters. Choose or type the whole code.", { code: refining }) : "";
        this.#show(found, more || (found.length ? "" : none));
      },
      (error) => own === this.#latest && this.#show([], error.message),
    ));
  }

  #show(found, remark) {
    this.#found = found;
    byId("picker-remark").textContent = remark;
    const options = found.map((own, place) => {
      const option = element(
        "li",
        { id: `found-${place}`, role: "option" },
        element("b", {}, own.code),
        element(
          "span",
          {},
          visible(own.title),
          own.wording && element("small", {}, `“${visible(own.wording)}”`),
        ),
        !own.billable && element("small", {}, _("needs more characters")),
      );
      option.addEventListener("click", () => this.#choose(own));
      return option;
    });
    this.#list.replaceChildren(...options);
    this.#list.hidden = !found.length;
    this.#input.ariaExpanded = String(found.length > 0);
    this.#activate(0);
  }

  #activate(place) {
    this.#active = place;
    [...this.#list.children].forEach((option, own) => (option.ariaSelected = String(own === place)));
    const option = this.#list.children[place];
    option?.scrollIntoView({ block: "nearest" });
    if (option) this.#input.setAttribute("aria-activedescendant", option.id);
    else this.#input.removeAttribute("aria-activedescendant");
  }

  #choose(found) {
    if (!found || !this.#dialog.open) return;
    // A code that has none under it is taken when it is chosen again, and the rules then warn.
    if (!found.billable && this.#input.value !== found.code) {
      this.#input.value = found.code;
      this.#input.focus();
      return this.#search(found.code);
    }
    this.#dialog.close();
    this.#request.done(this.#request.kind, found);
  }
}
