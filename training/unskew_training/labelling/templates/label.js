"use strict";

const NONE_OF_THESE = "none_of_these";
const KEYED_CLASSES = 9;
const find = (id) => document.getElementById(id);
const percent = (share) => Math.round(100 * share);

let state = {cards: [], classes: []};
let current = 0;
// Keys are handled in order, each on the state that the one before it left.
let queue = Promise.resolve();
// Keys that were pressed before a new round showed, or before a failure, were not meant for what is shown now.
let epoch = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function request(route, body) {
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const reply = await fetch(route, options).catch(() => {
    throw new Error("unskew label is not running. Start it again, and reload this page");
  });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

function act(step) {
  const meantFor = epoch;
  queue = queue.then(async () => {
    if (meantFor !== epoch) return;
    try {
      await step();
      find("error").hidden = true;
    } catch (error) {
      epoch++;
      Object.assign(find("error"), {textContent: `That was not done: ${error.message}.`, hidden: false});
    }
  });
}

function take(next) {
  const rows = (each) => each.cards.map((card) => card.row).join();
  if (rows(next) !== rows(state)) {
    epoch++;
    current = 0;
    find("grid").replaceChildren(...next.cards.map(cardElement));
  }
  state = next;
}

function cardElement(card, index) {
  const picture = element("img", {src: `image/${card.row}`, alt: `Image ${index + 1}`});
  const choose = () => act(() => show(index));
  return element("button", {className: "card", tabIndex: -1, onclick: choose}, picture, element("span", {}));
}

function caption(card) {
  if (!card.answered) return `${card.guess}?`;
  return card.label === "" ? "Skipped" : `✓ ${card.label === NONE_OF_THESE ? "none of these" : card.label}`;
}

function progress() {
  const saved = `${state.labelled} label${state.labelled === 1 ? " is" : "s are"} saved.`;
  const left = state.cards.length ? "" : " No image is left to label.";
  if (!state.estimate) return `${saved}${left} Some images are drawn at random, and their labels will measure the model.`;
  const {right, count, low, high} = state.estimate;
  return `${saved}${left} The model is right on ${right} of the ${count} that were drawn at random and not learned from, ` +
    `so its average accuracy is probably between ${percent(low)}% and ${percent(high)}% (95% interval).`;
}

function show(index) {
  current = Math.max(0, Math.min(index, state.cards.length - 1));
  [...find("grid").children].forEach((shown, place) => {
    shown.lastChild.textContent = caption(state.cards[place]);
    shown.classList.toggle("answered", state.cards[place].answered);
    shown.setAttribute("aria-current", place === current);
  });
  find("classes").replaceChildren(...state.classes.slice(0, KEYED_CLASSES).map(({label, count}, place) =>
    element("button", {className: "quiet", onclick: () => answer(() => label)},
      element("kbd", {}, place + 1), ` ${label} (${count})`)));
  find("progress").textContent = progress();
  find("undo").disabled = !state.can_undo;
  if (document.activeElement !== find("search")) find("grid").children[current]?.focus();
}

function showNextOpen() {
  const isOpen = state.cards.map((card) => !card.answered);
  show(isOpen.includes(true, current) ? isOpen.indexOf(true, current) : isOpen.indexOf(true));
}

function answer(labelOf) {
  act(async () => {
    const card = state.cards[current];
    if (!card) return;
    take(await request("answer", {row: card.row, label: labelOf(card)}));
    showNextOpen();
  });
}

function undo() {
  act(async () => {
    const before = new Map(state.cards.map((card) => [card.row, JSON.stringify(card)]));
    const next = await request("undo", {});
    const isSameRound = next.cards.every((card) => before.has(card.row));
    take(next);
    show(state.cards.findIndex((card) => isSameRound ? before.get(card.row) !== JSON.stringify(card) : !card.answered));
  });
}

function finish() {
  act(async () => {
    Object.assign(find("finished"), {textContent: "Fitting on all labels, and writing the bundle…", hidden: false});
    try {
      find("finished").textContent = (await request("finish", {})).finished;
    } catch (error) {
      find("finished").hidden = true;
      throw error;
    }
    document.querySelector("main").hidden = true;
    document.onkeydown = null;
  });
}

function classMatching(typed) {
  const labels = state.classes.map((each) => each.label);
  const exact = labels.filter((label) => label.toLowerCase() === typed);
  const found = exact.length ? exact : labels.filter((label) => label.toLowerCase().includes(typed));
  if (found.length !== 1) throw new Error(`${found.length ? "several classes match" : "no class matches"} “${typed}”`);
  return found[0];
}

const actions = {
  confirm: () => answer((card) => card.label || card.guess),
  none: () => answer(() => NONE_OF_THESE),
  skip: () => answer(() => null),
  undo,
  finish,
};
const move = (step) => () => act(() => show(current + step()));
const columns = () => getComputedStyle(find("grid")).gridTemplateColumns.split(" ").length;
const keys = {
  enter: actions.confirm,
  " ": actions.confirm,
  n: actions.none,
  s: actions.skip,
  u: undo,
  backspace: undo,
  "/": () => find("search").focus(),
  arrowright: move(() => 1),
  arrowleft: move(() => -1),
  arrowdown: move(columns),
  arrowup: move(() => -columns()),
};

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === find("search")) {
    const typed = event.target.value.trim().toLowerCase();
    if (key === "enter") answer(() => classMatching(typed));
    if (key === "enter" || key === "escape") Object.assign(event.target, {value: ""}).blur();
    return;
  }
  if (event.target.closest("#controls button") && (key === "enter" || key === " ")) return;
  const keyed = /^[1-9]$/.test(key) && state.classes[key - 1];
  const action = keyed ? () => answer(() => keyed.label) : keys[key];
  if (!action) return;
  event.preventDefault();
  // A key that is held down would label images that nobody looked at.
  if (!event.repeat || key.startsWith("arrow")) action();
};

for (const [id, action] of Object.entries(actions)) find(id).onclick = action;
act(async () => {
  take(await request("state"));
  find("names").replaceChildren(...state.classes.map(({label}) => element("option", {value: label})));
  showNextOpen();
});
