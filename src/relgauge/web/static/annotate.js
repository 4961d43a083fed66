// The labelling page.
import { $, NoReply, element, hasModifier, loadPicture, post } from "./api.js";

// The second tap of a double tap must not grade a pair that the rater has not seen.
const MS_BETWEEN_ANSWERS = 500;
const MS_TO_SEE_A_PAIR = 250;
const MS_BETWEEN_STOPPING_CHECKS = 5000;

const cards = new Map(); // by pair: the promise of its card
let identity, levels, mayStop, state;
let shown; // the pair on the screen, which is the only one that can be answered
let needsPicture = false; // the shown pair has no text, and its picture has not arrived
let unconfirmed; // the pair of an answer or undo that got no reply, so that the server may or may not have saved it
let retry;
let busy = false;
let lastStoppingCheck = 0;
let isSettled = false;
let rater = localStorage.getItem("relgauge-rater");

if (!localStorage.getItem("relgauge-device")) {
  localStorage.setItem("relgauge-device", crypto.getRandomValues(new Uint32Array(2)).join("-"));
}
const device = localStorage.getItem("relgauge-device");
const ask = (action, details) => post(action, { identity, rater, device, ...details });
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// One step at a time. A key pressed meanwhile is dropped, since it was not meant for the pair that comes next.
async function step(work) {
  if (busy) return;
  busy = true;
  document.body.ariaBusy = "true";
  try {
    await work();
    $("trouble").hidden = true;
  } catch (error) {
    if (error.reply?.name_in_use) askIfSamePerson(error.reply.name_in_use);
    else showTrouble(error, work);
  }
  busy = false;
  document.body.ariaBusy = "false";
}

function showTrouble(error, work) {
  const opening = !shown ? "Cannot continue" : error instanceof NoReply ? "Not confirmed" : "Not saved";
  const advice = error instanceof NoReply ? " When it is back, you can continue from here." : "";
  $("why").textContent = `${opening}: ${error.message}.${advice}`;
  $("trouble").hidden = false;
  retry = shown ? work : resume;
}

// Saving twice does no harm, so a request whose reply was lost is sent once more before the rater is told.
function save(action, pair, details) {
  step(async () => {
    const pause = sleep(MS_BETWEEN_ANSWERS);
    const send = () => ask(action, { pair, ...details });
    const before = unconfirmed;
    unconfirmed = pair;
    const next = await send()
      .catch((error) => (error instanceof NoReply ? send() : Promise.reject(error)))
      .catch((error) => {
        if (!(error instanceof NoReply)) unconfirmed = before;
        throw error;
      });
    await show(next);
    await Promise.all([pause, sleep(MS_TO_SEE_A_PAIR)]);
  });
}

function answer(label) {
  if (shown && !(needsPicture && label !== null)) save("answer", shown, { label });
}

function undo() {
  const pair = unconfirmed ?? state?.last?.pair;
  if (pair) save("undo", pair);
}

function cardOf(pair) {
  if (!cards.has(pair)) {
    const loading = ask("card", { pair }).then((card) => {
      if (card.has_picture) card.picture = loadPicture({ identity, pair }, () => cards.has(pair)).catch(() => null);
      return card;
    });
    cards.set(pair, loading);
    loading.catch(() => cards.delete(pair));
  }
  return cards.get(pair);
}

function showScreen(name) {
  for (const id of ["welcome", "same-name", "task", "finished"]) $(id).hidden = id !== name;
  $("controls").hidden = $("who").hidden = name !== "task" && name !== "finished";
  $("grades").hidden = $("skip").hidden = name !== "task";
}

async function show(next) {
  state = next;
  shown = unconfirmed = undefined;
  localStorage.setItem("relgauge-rater", (rater = state.rater));
  const pairs = isSettled ? [] : state.next_pairs;
  for (const old of cards.keys()) if (!pairs.includes(old) && old !== state.last?.pair) cards.delete(old);
  const [loading] = pairs.map(cardOf);
  const card = await loading;
  shown = pairs[0];
  showProgress();
  showScreen(card ? "task" : "finished");
  if (card) showCard(card);
  else showAgreement(state.agreement);
  checkStopping(!card);
}

function showCard({ query, market, text, picture }) {
  const withDirection = (node) => Object.assign(node, { dir: "auto" });
  const field = ([name, value]) => {
    const group = element("div");
    group.append(element("dt", name), withDirection(element("dd", value)));
    return group;
  };
  const hasText = Boolean(text.title || text.attributes.length || text.passages.length);
  $("query").textContent = query;
  $("market").textContent = market;
  $("title").textContent = text.title;
  $("title").hidden = !text.title;
  $("attributes").replaceChildren(...text.attributes.map(field));
  $("passages").replaceChildren(...text.passages.map(field));
  $("problem").textContent = hasText || picture ? "" : "The catalogue has no picture and no text for this item. Skip it.";
  $("text").hidden = !hasText;
  $("text").scrollTop = $("item").scrollTop = 0;
  showPicture(picture, hasText);
}

async function showPicture(loading, hasText) {
  const pair = shown;
  const allowGrades = (allowed) => {
    needsPicture = !allowed;
    for (const button of $("grades").children) button.disabled = !allowed;
  };
  allowGrades(hasText);
  $("picture").replaceChildren(...(loading ? [element("p", "Loading the picture…", "muted")] : []));
  const image = await loading;
  if (!loading || pair !== shown) return;
  $("picture").replaceChildren(...(image ? [Object.assign(image, { alt: "The result's picture" })] : []));
  allowGrades(hasText || Boolean(image));
  if (image) return;
  $("problem").textContent = `The picture could not be loaded. Skip this pair${hasText ? ", unless its text is enough" : ""}.`;
  cards.delete(pair);
}

function showProgress() {
  const { progress, last, own_skips } = state;
  const own = Object.hasOwn(progress.raters, rater) ? progress.raters[rater] : 0;
  const label = levels.find((level) => level.label === last?.label);
  Object.assign($("progress"), { max: progress.pairs, value: progress.answered });
  $("count").textContent = `${progress.answered} of ${progress.pairs} answered, ${own} labelled by you`;
  $("rater").textContent = rater;
  $("undo").disabled = !last;
  $("last").textContent = last ? `${label ? `Saved ${label.text} for` : "Skipped"} “${last.query}”` : "";
  $("reopen").hidden = !own_skips || isSettled;
  $("reopen").textContent = `Look again at ${own_skips} that you skipped`;
  $("awaiting").hidden = !progress.awaiting_overlap || isSettled;
  $("awaiting").textContent = `${progress.awaiting_overlap} of the pairs still need another rater.`;
}

function showAgreement(agreement) {
  const percent = (share) => `${Math.round(100 * share)}%`;
  $("agreement").hidden = !agreement;
  if (!agreement) return;
  $("shared").textContent = agreement.pairs;
  $("exact").textContent = percent(agreement.accuracy);
  $("near").textContent = percent(agreement.within_one);
  $("kappa").textContent = agreement.qwk?.toFixed(2) ?? "n/a";
}

// In the background: raters never wait for it.
async function checkStopping(now) {
  if (!mayStop || (!now && Date.now() - lastStoppingCheck < MS_BETWEEN_STOPPING_CHECKS)) return;
  lastStoppingCheck = Date.now();
  const advice = await ask("stopping").catch(() => null);
  if (!advice) return;
  isSettled = Boolean(advice.can_stop);
  $("stopping").textContent = advice.message;
  $("stopping").className = isSettled ? "callout good" : "muted small";
}

function showGuideline(paragraphs) {
  $("guideline").replaceChildren(
    ...paragraphs.map(({ text, level }) => {
      const paragraph = Object.assign(element("p", level ? "" : text, level ? `level ${level.colour}` : ""), { dir: "auto" });
      if (level) paragraph.append(element("b", level.text), element("span", text));
      return paragraph;
    }),
  );
  $("grades").dataset.levels = levels.length;
  $("grades").replaceChildren(
    ...levels.map(({ label, text, name, key, colour }) => {
      const button = element("button", "", colour);
      button.dataset.label = label;
      button.append(element("b", text, isNaN(text) ? "word" : ""), element("span", name));
      if (key) button.ariaKeyShortcuts = key;
      if (key && key !== text) button.append(element("kbd", key));
      onClick(button, () => answer(label));
      return button;
    }),
  );
}

function askName() {
  shown = state = undefined;
  showScreen("welcome");
  $("name").value = rater ?? "";
  $("name").select();
  $("name").focus();
}

function askIfSamePerson({ name, answers, suggestion }) {
  shown = state = undefined;
  showScreen("same-name");
  $("trouble").hidden = true;
  $("taken").textContent = name;
  $("taken-answers").textContent = answers ? `That rater has given ${answers} answer${answers > 1 ? "s" : ""}.` : "";
  $("suggestion").textContent = suggestion;
  $("someone-else").focus();
}

async function resume(take_over = false) {
  const opening = await post("start");
  if (identity !== opening.identity) cards.clear();
  ({ identity, levels, may_stop: mayStop } = opening);
  showGuideline(opening.paragraphs);
  if (!rater) return askName();
  await checkStopping(true);
  await show(await ask("join", { take_over }));
}

// A clicked button must not keep the focus, or Space and Enter would answer the next pair with it.
function onClick(button, act) {
  button.addEventListener("click", (event) => {
    if (event.detail) button.blur();
    act();
  });
}

function continueAs(name, takeOver) {
  rater = name.normalize().trim().replace(/\s+/g, " ");
  step(() => resume(takeOver));
}

onClick($("skip"), () => answer(null));
onClick($("undo"), undo);
onClick($("retry"), () => step(retry));
onClick($("reopen"), () => step(async () => show(await ask("reopen"))));
onClick($("change"), () => step(askName));
onClick($("same-person"), () => continueAs(rater, true));
onClick($("someone-else"), () => continueAs($("suggestion").textContent));
$("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  continueAs($("name").value);
});
addEventListener("hashchange", (event) => event.newURL.includes("token=") && step(resume));
addEventListener("keydown", (event) => {
  if (event.repeat || hasModifier(event) || !state) return;
  const key = event.key.toLowerCase();
  const level = levels.find((candidate) => candidate.key === key);
  if (level) answer(level.label);
  else if (key === "s") answer(null);
  else if (key === "u" || key === "backspace") undo();
  else return;
  event.preventDefault();
});
step(resume);
