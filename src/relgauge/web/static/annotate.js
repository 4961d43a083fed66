// The labelling page. Users' text only ever goes into textContent.
const PATIENCE_MS = 120_000;
const $ = (id) => document.getElementById(id);
const cards = new Map(); // by pair: the promise of a card whose picture is decoded
let audit, turn, shown; // `shown` is the pair on the screen, the only one that a key can answer
let rater = localStorage.getItem("relgauge-rater");
let busy = false;
let retry;

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

async function ask(action, details = {}) {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  let response, reply;
  try {
    response = await fetch(action, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify({ audit, rater, ...details }),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    reply = await response.json();
  } catch {
    throw new Error("the server does not answer. Once it is started again, you can go on from here");
  }
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

// One step at a time. A key pressed meanwhile is dropped, since it was not pressed for the pair that comes next.
async function step(work) {
  if (busy) return;
  busy = true;
  document.body.ariaBusy = "true";
  try {
    await work();
    $("trouble").hidden = true;
  } catch (error) {
    $("why").textContent = `${shown ? "Not saved" : "Cannot go on"}: ${error.message}.`;
    $("trouble").hidden = false;
    retry = shown ? work : resume;
  }
  busy = false;
  document.body.ariaBusy = "false";
}

async function loadCard(pair) {
  const card = await ask("card", { pair });
  if (card.picture) {
    card.image = Object.assign(new Image(), { src: card.picture, alt: "The result's picture" });
    await card.image.decode();
  }
  return card;
}

function cardOf(pair) {
  if (!cards.has(pair)) {
    cards.set(pair, loadCard(pair));
    cards.get(pair).catch(() => cards.delete(pair));
  }
  return cards.get(pair);
}

async function show(next) {
  turn = next;
  shown = undefined;
  const [pair] = turn.hand;
  for (const old of cards.keys()) if (!turn.hand.includes(old) && old !== turn.last?.pair) cards.delete(old);
  const [card] = turn.hand.map(cardOf);
  showProgress();
  if (pair) showCard(await card);
  shown = pair;
  $("task").hidden = $("skip").hidden = !pair;
  $("finished").hidden = Boolean(pair);
  $("welcome").hidden = true;
  $("history").hidden = $("who").hidden = false;
}

function showCard(card) {
  $("query").textContent = card.query;
  $("market").textContent = card.market;
  $("market").hidden = !card.market;
  $("problem").textContent = card.problem;
  $("picture").replaceChildren(...(card.image ? [card.image] : []));
  $("fields").replaceChildren(
    ...Object.entries(card.fields).flatMap(([name, texts]) => [
      element("dt", name.replaceAll("_", " ")),
      element("dd", texts.join("\n")),
    ]),
  );
  $("text").scrollTop = 0;
}

function showProgress() {
  const { progress, last, own_skips } = turn;
  Object.assign($("progress"), { max: progress.pairs, value: progress.answered });
  $("count").textContent = `${progress.answered} of ${progress.pairs} answered`;
  $("rater").textContent = rater;
  $("undo").disabled = !last;
  $("last").textContent = last ? `${last.label ? `Saved ${last.label} for` : "Skipped"} “${last.query}”` : "";
  $("reopen").hidden = !own_skips;
  $("reopen").textContent = `Look again at ${own_skips} that you skipped`;
}

function showGuideline({ text, names }) {
  const paragraphs = text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, level, meaning] = line.match(/^([1-5]): (.*)/) ?? [];
    const paragraph = element("p", level ? "" : line, level ? `level g${level}` : "");
    if (level) paragraph.append(element("b", level), element("span", meaning));
    return paragraph;
  });
  $("guideline").replaceChildren(...paragraphs);
  document.querySelectorAll(".grades span").forEach((span, place) => (span.textContent = names[place]));
}

function askName() {
  shown = turn = undefined;
  for (const id of ["task", "finished", "history", "who"]) $(id).hidden = true;
  $("welcome").hidden = false;
  $("name").value = rater ?? "";
  $("name").select();
  $("name").focus();
}

async function resume() {
  const opening = await ask("start");
  audit = opening.audit;
  showGuideline(opening.guideline);
  if (!rater) return askName();
  await show(await ask("turn"));
  localStorage.setItem("relgauge-rater", rater);
}

function answer(label) {
  const pair = shown;
  if (pair) step(async () => show(await ask("answer", { pair, label })));
}

function undo() {
  const pair = turn?.last?.pair;
  if (pair) step(async () => show(await ask("undo", { pair })));
}

// A clicked button must not keep the focus, or Space and Enter would answer the next pair with it.
function onClick(button, act) {
  button.addEventListener("click", (event) => {
    if (event.detail) button.blur();
    act();
  });
}

for (const button of document.querySelectorAll("[data-label]")) onClick(button, () => answer(Number(button.dataset.label)));
onClick($("skip"), () => answer(null));
onClick($("undo"), undo);
onClick($("retry"), () => step(retry));
onClick($("reopen"), () => step(async () => show(await ask("reopen"))));
onClick($("change"), () => step(askName));
$("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  rater = $("name").value.trim().replace(/\s+/g, " ");
  step(resume);
});
addEventListener("hashchange", () => step(resume));
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !turn) return;
  const key = event.key.toLowerCase();
  if (/^[1-5]$/.test(key)) answer(Number(key));
  else if (key === "s") answer(null);
  else if (key === "u" || key === "backspace") undo();
  else return;
  event.preventDefault();
});
step(resume);
