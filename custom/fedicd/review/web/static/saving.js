
// Requests to the service. A failure is thrown with its `status`, which is 0 if no answer came.
let formToken = document.querySelector("[name=token]").value;

async function ask(path, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json", "X-Form-Token": formToken };
  let response, answer;
  try {
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw Object.assign(new Error(_("The service does not answer.")), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

// Signing in again, in another tab, gives another token. Returns whether it has changed.
async function renewToken() {
  const { user, token } = await ask("/account/token");
  // Or this page's edits and signature would be kept in the name of whoever came next.
  if (user !== document.body.dataset.user) throw Object.assign(new Error(), { status: 401 });
  return formToken !== (formToken = token);
}

const byKey = (key, value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value;
const same = (first, second) => JSON.stringify(first, byKey) === JSON.stringify(second, byKey);
const RETRY_MILLISECONDS = 2000;

// Sends a note's changes in order, each with the version before it, until each is kept or refused.
class Saver {
  #path;
  #queue = [];
  #sending = false;
  #on;

  // `on` has the functions kept(change, answer), delayed(error) and refused(error, stored, lost).
  constructor(number, version, on) {
    this.#path = `/notes/${number}/sheet`;
    this.version = version;
    this.#on = on;
    addEventListener("beforeunload", (event) => this.busy && event.preventDefault());
  }

  get busy() {
    return this.#queue.length > 0;
  }

  send(action, sheet) {
    const last = this.#queue.at(-1);
    // The first is on its way. A later draft need not be sent if another follows it.
    if (this.#queue.length > 1 && last.action === "saved" && action === "saved") this.#queue.pop();
    this.#queue.push({ action, sheet: structuredClone(sheet) });
    this.#drain();
  }

  async #drain() {
    if (this.#sending) return;
    this.#sending = true;
    while (this.busy) {
      try {
        await this.#sendFirst();
      } catch (error) {
        this.#on.delayed(error);
        if (error.status === 404) break;
        await new Promise((resume) => setTimeout(resume, RETRY_MILLISECONDS));
        await renewToken().catch(() => {});
      }
    }
    this.#sending = false;
  }

  async #sendFirst() {
    const change = this.#queue[0];
    let answer;
    try {
      answer = await ask(this.#path, "PUT", { ...change, version: this.version, drafted: Boolean(data.prediction) });
    } catch (error) {
      if (![403, 409, 413, 422].includes(error.status)) throw error;
      if (error.status === 403 && (await renewToken())) throw error;
      answer = await ask(this.#path);
      if (!this.#wasKept(change, answer)) {
        const lost = this.#queue.at(-1).sheet;
        this.#queue = [];
        this.version = answer.version;
        return this.#on.refused(error, answer, lost);
      }
    }
    this.#queue.shift();
    this.version = answer.version;
    this.#on.kept(change, answer);
  }

  // An earlier try may have arrived, and only its answer been lost.
  #wasKept({ action, sheet }, stored) {
    const filed = (own) => [own.principal, linesOf(own).map((l) => [l.code, l.present, l.evidence])];
    return (
      stored.version === this.version + 1 &&
      stored.editor === document.body.dataset.user &&
      stored.history.at(-1).action === action &&
      same(filed(stored.sheet), filed(sheet))
    );
  }
}
