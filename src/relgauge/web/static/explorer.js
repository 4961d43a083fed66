// The explorer. The part of the address after the # is its whole state, and the server renders each part of the page
// from that, with all users' text escaped.
import { $, hasModifier, loadPicture, post } from "./api.js";

const CHOICES = ["treatment", "arm", "against", "metric"];
const DETAIL = ["query", "market", "layout"];
const TYPING_PAUSE_MS = 40;

const view = () => new URLSearchParams(location.hash.slice(1));
const all = (selector) => [...$("detail").querySelectorAll(selector)];
const rendered = {}; // by part: the state that it shows
let latest = 0;
let retry;

function stateOf(part) {
  const entries = [...view()].filter(([key]) => key !== "token");
  const wanted = (key) =>
    CHOICES.includes(key) || (part === "detail" ? DETAIL.includes(key) : part !== "header" && !DETAIL.includes(key));
  return JSON.stringify(entries.filter(([key]) => wanted(key)).sort());
}

async function attempt(work, opening) {
  try {
    await work();
    $("trouble").hidden = true;
  } catch (error) {
    $("why").textContent = `${opening}: ${error.message}.`;
    $("trouble").hidden = false;
    retry = () => attempt(work, opening);
  }
}

// Renders the parts whose state has changed. A form that the user is typing in already shows its state.
async function refresh({ from, force = [] } = {}) {
  if (from && rendered[from]) rendered[from] = stateOf(from);
  for (const part of force) delete rendered[part];
  const parts = ["header", "filters", "queries", "detail"].filter((part) => rendered[part] !== stateOf(part));
  const states = Object.fromEntries(parts.map((part) => [part, stateOf(part)]));
  const request = ++latest;
  document.body.ariaBusy = "true";
  await attempt(async () => {
    const html = await post("parts", { view: view().toString(), parts });
    if (request !== latest) return;
    for (const part of parts) {
      const place = $(part).scrollTop;
      $(part).innerHTML = html[part];
      $(part).scrollTop = force.includes(part) ? place : 0;
    }
    Object.assign(rendered, states);
    if (parts.includes("queries")) $("status").textContent = $("found").textContent;
    markView();
    if (parts.includes("detail")) prepareDetail();
  }, "Cannot show this");
  if (request === latest) document.body.ariaBusy = "false";
}

function changed(changes) {
  const next = view();
  next.delete("token");
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) next.delete(key);
    else next.set(key, value);
  }
  return `#${next}`;
}

function go(hash, { replace, from } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", hash);
  return refresh({ from });
}

const rows = () => [...$("queries").querySelectorAll("li a")];

function markView() {
  const now = view();
  document.body.classList.toggle("query-open", now.has("query"));
  document.body.classList.toggle("filtered", stateOf("queries") !== stateOf("header"));
  document.title = `${now.has("query") ? $("detail").querySelector("h1").textContent : "Explorer"} · relgauge`;
  for (const link of rows()) {
    const own = new URLSearchParams(link.hash.slice(1));
    const [query, market] = [own.get("query"), own.get("market")];
    link.href = changed({ query, market });
    link.ariaCurrent = query === now.get("query") && market === now.get("market") ? "true" : null;
  }
  for (const link of all(".back")) link.href = changed({ query: null, market: null });
}

const visible = new IntersectionObserver(
  (entries) =>
    entries
      .filter((entry) => entry.isIntersecting)
      .sort((one, other) => one.boundingClientRect.top - other.boundingClientRect.top)
      .forEach((entry) => showPicture(entry.target)),
  { rootMargin: "400px", scrollMargin: "400px" },
);
const resized = new ResizeObserver(drawMoves);

function prepareDetail() {
  visible.disconnect();
  resized.disconnect();
  for (const frame of all("[data-picture]")) visible.observe(frame);
  for (const result of all(".rows .result")) resized.observe(result);
  if (view().has("query")) scrollTo(0, 0);
  if ($("later")) attempt(() => fillIn($("later")), "Cannot show all of this");
}

// A part that is slow to compute on a large run, so the page does not wait for it.
async function fillIn(place) {
  const { part } = place.dataset;
  place.innerHTML = (await post("parts", { view: view().toString(), parts: [part] }))[part];
  for (const frame of place.querySelectorAll("[data-picture]")) visible.observe(frame);
}

const pictureOf = (frame, details) =>
  loadPicture(
    { view: view().toString(), pair: Number(frame.closest(".result").dataset.pair), ...details },
    () => frame.isConnected,
  );

async function showPicture(frame) {
  visible.unobserve(frame);
  try {
    const image = await pictureOf(frame);
    if (image) frame.replaceChildren(Object.assign(image, { alt: "" }));
  } catch (error) {
    Object.assign(frame, { textContent: "no picture", title: error.message, disabled: true });
  }
}

async function enlarge(frame) {
  const image = await pictureOf(frame, { large: true });
  if (!image) return;
  $("enlarged").firstChild.replaceChildren(Object.assign(image, { alt: "The result's picture" }));
  $("enlarged").showModal();
}

// A line from each result in the first list to its place in the second.
function drawMoves() {
  const [lists] = all(".lists.rows");
  const [first, second] = lists?.querySelectorAll(".arm") ?? [];
  if (!second) return;
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const places = new Map([...second.querySelectorAll("[data-pair]")].map((result) => [result.dataset.pair, result]));
  const svg = create("svg");
  svg.ariaHidden = "true";
  for (const from of first.querySelectorAll("[data-pair]")) {
    const to = places.get(from.dataset.pair);
    if (!to) continue;
    const [x1, x2] = [from.offsetLeft + from.offsetWidth + 4, to.offsetLeft - 4];
    const [y1, y2, middle] = [from.offsetTop + 20, to.offsetTop + 20, (x1 + x2) / 2];
    const path = svg.appendChild(create("path"));
    path.setAttribute("d", `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`);
    path.setAttribute("class", ["good", "bad"].find((tone) => to.querySelector(`.move.${tone}`)) ?? "plain");
    path.dataset.pair = from.dataset.pair;
  }
  lists.querySelector(":scope > svg")?.remove();
  lists.append(svg);
}

function highlight({ target }) {
  const pair = target.closest(".result")?.dataset.pair;
  for (const part of all("[data-pair]")) part.classList.toggle("active", part.dataset.pair === pair);
}

// Replaces only the pair's own controls, so that pictures and unfolded text stay as they are.
async function setGrade(button) {
  const [control, result] = [button.closest(".override"), button.closest(".result")];
  const label = button.dataset.label === "" ? null : Number(button.dataset.label);
  const request = { view: view().toString(), parts: ["detail"] };
  await post("grade", { view: request.view, pair: Number(result.dataset.pair), id: control.dataset.id, label });
  const fresh = Object.assign(document.createElement("template"), { innerHTML: (await post("parts", request)).detail });
  const selector = `.override[data-id="${control.dataset.id}"]`;
  for (const old of all(selector)) old.replaceWith(fresh.content.querySelector(selector).cloneNode(true));
  result.querySelector(".override summary").focus();
  await refresh({ force: ["queries"] });
}

async function stepThrough(step) {
  if (document.body.ariaBusy === "true") return;
  const place = rows().findIndex((link) => link.ariaCurrent);
  let next = rows()[place < 0 ? 0 : place + step];
  const turn = $("queries").querySelector(step > 0 ? "[rel=next]" : "[rel=prev]");
  if (!next && turn) {
    await turnPage(turn);
    next = rows().at(step > 0 ? 0 : -1);
  }
  if (!next) return;
  await go(next.hash);
  next.scrollIntoView({ block: "nearest" });
}

const turnPage = (link) => go(changed({ page: new URLSearchParams(link.hash.slice(1)).get("page") }));

function press(button, buttons) {
  for (const other of buttons) other.ariaPressed = String(other === button);
}

$("detail").addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { label, layout, step, arm, picture } = button.dataset;
  if (label !== undefined) attempt(() => setGrade(button), "Not confirmed");
  else if (picture !== undefined) attempt(() => enlarge(button), "Cannot show the picture");
  else if (arm) press(button, all("[data-arm]"));
  else if (layout || step) {
    await (layout ? go(changed({ layout }), { replace: true }) : stepThrough(Number(step)));
    all(layout ? `[data-layout=${layout}]` : `[data-step="${step}"]`)[0]?.focus();
  } else if (button.id === "unfold") {
    button.ariaPressed = String(button.ariaPressed !== "true");
    for (const text of all(".whole")) text.open = button.ariaPressed === "true";
  }
});
$("detail").addEventListener("mouseover", highlight);
$("detail").addEventListener("focusin", highlight);
$("queries").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || hasModifier(event) || event.shiftKey) return;
  event.preventDefault();
  // Opened by keyboard, a query takes the focus: otherwise every later row would lie between it and its results.
  (link.rel ? turnPage(link) : go(link.hash)).then(() => event.detail || (link.rel ? rows()[0] : $("detail")).focus());
});

let typing;
$("filters").addEventListener("input", ({ target }) => {
  const apply = () => go(changed({ [target.name]: target.value || null, page: null }), { replace: true, from: "filters" });
  document.body.ariaBusy = "true";
  clearTimeout(typing);
  if (target.type === "search") typing = setTimeout(apply, TYPING_PAUSE_MS);
  else apply();
});
$("filters").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(typing);
  await go(changed({ q: $("search").value || null, page: null }), { replace: true, from: "filters" });
  rows()[0]?.click();
});
$("header").addEventListener("change", async ({ target }) => {
  await go(changed({ [target.name]: target.value, page: null }));
  $("header").elements[target.name].focus();
});
$("enlarged").addEventListener("click", () => $("enlarged").close());
$("retry").addEventListener("click", () => retry());
addEventListener("hashchange", () => refresh());
addEventListener("keydown", (event) => {
  if (hasModifier(event) || $("enlarged").open) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "ArrowDown" || event.target.id !== "search") return;
    rows()[0]?.focus();
  } else if (event.key === "j" || event.key === "k") stepThrough(event.key === "j" ? 1 : -1);
  else if (event.key === "/") focusSearch();
  else if (event.key === "Escape" && view().has("query")) closeQuery();
  else return;
  event.preventDefault();
});

async function closeQuery() {
  const current = rows().find((link) => link.ariaCurrent);
  await go(changed({ query: null, market: null }));
  current?.focus();
}

async function focusSearch() {
  if (!$("search").checkVisibility()) await closeQuery();
  $("search").focus();
  $("search").select();
}

refresh();
