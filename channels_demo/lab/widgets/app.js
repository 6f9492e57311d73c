// Python draws each view as HTML, with every text escaped. This script puts that on the page, and
// reports what people do to the elements that have a `data-on`. It knows nothing of any one view.

const UPLOAD_PIECE = 4_000_000; // Jupyter drops a message of over 10 MiB.
const STOPPED = "The kernel has restarted. Run this cell again to go on.";
const BUSY = "Waiting for the kernel. If it was shut down, run this cell again.";

/** Make `old`'s children match `next`'s in place, so that focus, selection and scrolling survive. */
function patch(old, next) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...next.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([kept, node], index) => {
    const place = old.childNodes[index] ?? null;
    if (place !== (kept ?? node)) old.insertBefore(kept ?? node, place);
    if (kept) patchNode(kept, node);
  });
}

function patchNode(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  // What somebody has typed stays, until Python has a new value for the field.
  if (old.getAttribute("value") !== next.getAttribute("value")) old.value = next.value;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, next);
}

const isAtEnd = (list) => list.scrollHeight - list.scrollTop - list.clientHeight < 8;

/** Scroll a list, and not the notebook, until its last selected row is in view. */
function reveal(list) {
  const row = [...list.querySelectorAll(".ck-selected")].at(-1);
  if (!row) return list.scrollTo(0, list.scrollHeight);
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  if (inner.bottom > outer.bottom || inner.top < outer.top) {
    list.scrollTop += inner.bottom - outer.bottom + 40;
  }
}

function render({ model, el }) {
  el.innerHTML = `<div class="ck-app"><div class="ck-status" role="status"></div><div></div></div>`;
  const app = el.firstChild;
  const [status, body] = app.children;
  const waiting = new Map(); // What the kernel has not yet taken, by id: the text, if it had one.
  const lists = () => [...body.querySelectorAll("[data-follow]")];
  let isLive = true;
  let setAside = null; // What was in the message field before an edit took it over.

  function draw() {
    const next = document.createElement("template");
    next.innerHTML = model.get("html");
    const before = new Map(lists().map((list) => [list, [list.dataset.follow, isAtEnd(list)]]));
    const oldNotice = body.querySelector(".ck-notice");
    patch(body, next.content);
    if (!waiting.size) {
      for (const option of body.querySelectorAll("select [selected]")) option.selected = true;
      for (const box of body.querySelectorAll("[type=checkbox]")) box.checked = box.defaultChecked;
    }
    for (const text of [...waiting.values()].filter(Boolean)) {
      const row = Object.assign(document.createElement("div"), { className: "ck-unsent" });
      body.querySelector(".ck-messages")?.appendChild(row).append(text);
    }
    for (const list of lists()) {
      const [followed, wasAtEnd] = before.get(list) ?? [];
      if (list.dataset.follow !== followed) reveal(list);
      else if (wasAtEnd || list.querySelector(".ck-unsent")) list.scrollTop = list.scrollHeight;
    }
    if (!oldNotice) body.querySelector(".ck-notice")?.scrollIntoView({ block: "nearest" });
    showStatus();
  }

  function showStatus() {
    app.classList.toggle("ck-stopped", !isLive);
    status.textContent = !isLive ? STOPPED : waiting.size ? BUSY : "";
    if (isLive) return;
    for (const control of body.querySelectorAll("button:not([data-copy]), input, select")) {
      control.disabled = true;
    }
  }

  function send(source, values = [], buffers = [], text = "") {
    if (!isLive) return;
    const id = Math.random();
    waiting.set(id, text);
    model.send({ id, action: source.dataset.on, values }, undefined, buffers);
    if (text) draw();
    else showStatus();
  }

  async function upload(input) {
    const files = [...input.files];
    input.value = "";
    for (const [number, file] of files.entries()) {
      for (let start = 0; start === 0 || start < file.size; start += UPLOAD_PIECE) {
        const piece = await file.slice(start, start + UPLOAD_PIECE).arrayBuffer();
        const isLast = number === files.length - 1 && start + UPLOAD_PIECE >= file.size;
        send(input, [file.name, number, start, isLast], [piece]);
      }
    }
  }

  async function copy(button) {
    const words = button.textContent;
    const written = navigator.clipboard?.writeText(button.dataset.copy) ?? Promise.reject();
    button.textContent = await written.then(() => "Copied", () => "The browser refused");
    setTimeout(() => (button.textContent = words), 1200);
  }

  app.addEventListener("click", ({ target }) => {
    const source = target.closest("[data-on], [data-copy]");
    if (!source || source.matches("form, input, select")) return;
    if (source.dataset.copy) copy(source);
    // The click that ends a drag over some text is not meant to open its row.
    else if (source.matches("button") || getSelection().isCollapsed) send(source);
  });

  app.addEventListener("change", ({ target }) => {
    if (!target.dataset.on) return;
    if (target.type === "file") upload(target);
    else if (target.type === "checkbox") send(target, [target.checked]);
    else send(target, [target.matches("select") ? JSON.parse(target.value) : target.value]);
  });

  // The text goes with the submit itself, so a busy kernel gets all of it, later.
  app.addEventListener("submit", (event) => {
    event.preventDefault();
    const field = event.target.querySelector("textarea, input");
    const text = field.value;
    const isMessage = field.matches("textarea");
    if (isMessage && isLive) {
      field.value = setAside ?? "";
      setAside = null;
    }
    send(event.target, [text], [], isMessage ? text : "");
    field.focus();
  });

  app.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.stopPropagation(); // To the notebook, a plain key is a command.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (event.target.matches("textarea")) {
      event.preventDefault();
      event.target.form.requestSubmit();
    } else if (event.target.matches("[tabindex][data-on]")) send(event.target);
  });

  model.on("change:html", draw);
  model.on("msg:custom", ({ taken, unsent, editing }) => {
    if (taken !== undefined) return waiting.delete(taken) && draw();
    const field = body.querySelector("textarea");
    if (!field) return;
    if (unsent !== undefined) {
      field.value = [unsent, field.value].filter(Boolean).join("\n");
    } else if (editing !== null) {
      setAside ??= field.value;
      field.value = editing;
    } else {
      field.value = setAside ?? field.value;
      setAside = null;
    }
    if (app.contains(document.activeElement) || app.matches(":hover")) field.focus();
  });
  model.on("comm_live_update", () => {
    isLive = false;
    showStatus();
  });
  draw();
  // The view has no size until it is in the page, and none again while its tab is hidden.
  const sized = new ResizeObserver(() => lists().forEach(reveal));
  sized.observe(el);
  return () => sized.disconnect();
}

export default { render };
