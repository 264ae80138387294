"use strict";

const REFRESH_MS = 5000;
const SAVE_TIMEOUT_MS = 20000;
const SCORES_SHOWN = 5;
const PHOTOS_KEPT = 50;
const THUMBNAIL_SIDE = 144;
// The colours of the PNG overlay.
const COLOURS = [[10, 10, 60], [120, 30, 130], [230, 80, 60], [255, 190, 40], [255, 255, 190]];
// The values of two options. No class or attribute begins with a space.
const NO_CLASS = " none";
const NEW_VALUE = " new";
// In the page's own address, so that a reload or a bookmark keeps it.
const TASK = new URLSearchParams(location.search).get("task");

const $ = (selector, within = document) => within.querySelector(selector);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
// `photos` maps an id to { id, name, thumbnail, verdict, changes }, oldest first. `changes` are this tab's saves, each
// with the label `before` and `after` it. Which label stands is for the log to say.
const state = { key: sessionStorage.getItem("unskew key") ?? "", model: null, photos: new Map(), queue: Promise.resolve() };

// Text from the service only ever becomes text nodes.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(place, text, isError = false) {
  place.textContent = text;
  place.classList.toggle("error", isError);
}

// Paths are relative, so that the page also works behind a proxy's prefix.
async function call(path, body, signal) {
  const headers = { "Content-Type": "application/octet-stream" };
  if (state.key) headers.Authorization = `Bearer ${state.key}`;
  const address = new URL(path, location.href);
  if (TASK) address.searchParams.set("task", TASK);
  const reply = await fetch(address, { method: body ? "POST" : "GET", body, headers, signal }).catch(() => {
    throw new Error("the service did not answer");
  });
  if (reply.ok) return reply.json();
  if (reply.status === 401) {
    $("#key-form").hidden = false;
    $("main").hidden = true;
    throw new Error(state.key ? "That key was refused." : "");
  }
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.error ?? `the service answered ${reply.status}`);
}

function showError(message) {
  Object.assign($("#error"), { textContent: message, hidden: !message });
}

const attributeValues = () => Object.keys(Object.values(state.model.task.attributes)[0] ?? {});
const isOpen = () => !state.model.classes.length;
const historyKey = () => `unskew history ${state.model.id}`;

async function start() {
  try {
    state.model = await call("v1/model");
  } catch (error) {
    return showError(error.message);
  }
  const { model } = state;
  const firstFew = (names) => names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");
  showError("");
  sessionStorage.setItem("unskew key", state.key);
  $("#model").textContent = `${model.task.name} · ${model.id} · ${model.device}, ${model.precision}`;
  $("#task").replaceChildren(...model.tasks.map((name) => new Option(name, name, false, name === model.task.name)));
  $("#task-choice").hidden = model.tasks.length < 2;
  const choice = isOpen() ? "your labels" : firstFew(model.classes);
  $("#classes").textContent = `The model chooses among ${choice}. It reads JPEG, PNG, WebP, HEIC, TIFF and more.`;
  $("#labels-choice").hidden = !("text" in model.encoder.graphs);
  $("#labels-help").textContent = isOpen()
    ? "Type two or more, with commas between them. They hold for the photos that you drop next."
    : "To try other labels on the photos that you drop next, type them with commas between. Those count for no group.";
  for (const part of ["#accuracy", "#feedback-help", "#label-help"]) $(part).hidden = isOpen();
  const examples = attributeValues().length ? `: here, ${firstFew(attributeValues())}` : ", such as the background";
  $("#attribute-help").textContent = `The attribute is something in the photo that should not sway the answer${examples}.`;
  $("#cards").replaceChildren();
  state.photos = new Map(JSON.parse(sessionStorage.getItem(historyKey()) ?? "[]"));
  for (const photo of state.photos.values()) fillCard(newCard(photo.name), photo);
  $("#key-form").hidden = true;
  $("main").hidden = false;
  await refresh();
}

function keepHistory() {
  for (const card of [...$("#cards").children].slice(PHOTOS_KEPT)) {
    state.photos.delete(card.dataset.id);
    card.remove();
  }
  sessionStorage.setItem(historyKey(), JSON.stringify([...state.photos]));
}

function take([...files]) {
  if (!files.length || $("main").hidden) return;
  const labels = $("#labels").value.trim();
  if (isOpen() && !labels) {
    $("#labels").focus();
    return showError("This model has no classes of its own. Type some labels, and then drop the photos.");
  }
  showError(files.length > PHOTOS_KEPT ? `Only the first ${PHOTOS_KEPT} files were taken; use unskew score for more.` : "");
  const taken = files.slice(0, PHOTOS_KEPT).reverse().map((file) => [file, newCard(file.name)]).reverse();
  for (const details of document.querySelectorAll("#cards details")) details.open = false;
  $("details", taken[0][1]).open = true;
  for (const [file, card] of taken) {
    say($(".verdict", card), "Classifying…");
    // One at a time, since a worker takes only so many explanations at once.
    state.queue = state.queue
      .then(() => classify(file, card, labels))
      .catch((error) => say($(".verdict", card), `Not classified: ${error.message}`, true));
  }
}

function newCard(name) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  $("h3", card).textContent = card.ariaLabel = name;
  $("#cards").prepend(card);
  $("#history").hidden = false;
  return card;
}

async function classify(file, card, labels) {
  const { id, url, size } = await call("ui/picture", file);
  const hasMaps = "heatmap" in state.model.encoder.graphs;
  const hasPlain = hasMaps && (labels || "plain" in state.model.heads);
  // The photo's id stands for the model's own question, and so for no other labels.
  const asked = new URLSearchParams(labels ? { labels } : { id });
  const main = await call(`v1/${hasMaps ? "explain" : "classify"}?${asked}`, file);
  const plain = hasPlain ? await call(`v1/explain?${new URLSearchParams({ plain: true, ...(labels && { labels }) })}`, file) : null;
  const picture = element("img", { src: url });
  await picture.decode();
  showAnswer($(".main", card), "This model", main, picture, size);
  showAnswer($(".plain", card), "Plain zero-shot", plain, picture, size);
  $("details", card).hidden = false;
  $("details .note", card).hidden = !hasMaps;
  if (labels) return showTrial(card, main, picture);

  // The same object for a photo that comes again, so that a save which is under way still reaches its history.
  const photo = state.photos.get(id) ?? { id, changes: [] };
  Object.assign(photo, { name: file.name, thumbnail: thumbnailOf(picture), verdict: verdictOf(main) });
  $(`#cards [data-id="${id}"]`)?.remove();
  state.photos.delete(id);
  state.photos.set(id, photo);
  fillCard(card, photo);
  keepHistory();
  await refresh();
}

// An answer for typed labels, which takes no feedback and is not kept.
function showTrial(card, answer, picture) {
  Object.assign($("img", card), { src: thumbnailOf(picture), hidden: false });
  say($(".verdict", card), verdictOf(answer));
  const best = Object.entries(answer.prompts ?? {}).sort(([a], [b]) => answer.scores[b] - answer.scores[a]);
  const read = best.slice(0, SCORES_SHOWN).map(([, sentence]) => `“${sentence}”`).join(" against ");
  Object.assign($(".prompts", card), { textContent: `The encoder read ${read}`, hidden: !read });
  keepHistory();
}

function verdictOf({ label, scores, decision, candidates }) {
  if (decision === "unsure") return `Unsure: ${candidates.join(" or ")}. A person should decide.`;
  if (decision === "none_of_these") return `None of these. The nearest class is ${label}.`;
  return `Accepted: ${label}, ${percent(scores[label])}.`;
}

function fillCard(card, photo) {
  const form = $("form", card);
  const { label, attribute, other, undo } = form.elements;
  const options = (names) => names.map((name) => new Option(name, name));
  card.dataset.id = photo.id;
  Object.assign($("img", card), { src: photo.thumbnail, hidden: false });
  say($(".verdict", card), photo.verdict);
  $(".id", card).textContent = `id ${photo.id}`;
  label.append(new Option("choose", ""), ...options(state.model.classes), new Option("none of these", NO_CLASS));
  attribute.append(new Option("not given", ""), ...options(attributeValues()), new Option("a new value…", NEW_VALUE));
  attribute.onchange = () => {
    other.required = attribute.value === NEW_VALUE;
    other.parentElement.hidden = !other.required;
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const wanted = { label: label.value, attribute: other.required ? other.value.trim() : attribute.value };
    change(photo, () => save(photo, wanted));
  };
  undo.onclick = () => change(photo, () => undoLast(photo));
  undo.disabled = true;
  form.hidden = false;
}

const formOf = (photo) => $(`#cards [data-id="${photo.id}"] form`);
const keyOfLabel = ({ label, attribute }) => JSON.stringify([label, attribute]);
const nameOf = ({ label, attribute }) => [label === NO_CLASS ? "none of these" : label, attribute].filter(Boolean).join(" / ");
const canUndo = (photo, saved) => photo.changes.length > 0 && keyOfLabel(photo.changes.at(-1).after) === keyOfLabel(saved);

// What the log has for each photo, as the values of the form's fields.
async function loggedLabels(photos) {
  const query = new URLSearchParams(photos.map(({ id }) => ["id", id]));
  const found = await call(`ui/labels?${query}`, null, AbortSignal.timeout(SAVE_TIMEOUT_MS));
  return photos.map(({ id }) => ({ label: found[id] ? (found[id].label ?? NO_CLASS) : "", attribute: found[id]?.attribute ?? "" }));
}

function showLabel(photo, saved, remark = "") {
  const form = formOf(photo);
  if (!form) return;
  const { label, attribute, other, undo } = form.elements;
  const isListed = ["", ...attributeValues()].includes(saved.attribute);
  // A choice that was made before the log first answered stays.
  if (form.dataset.saved || !label.value) {
    label.value = saved.label;
    [attribute.value, other.value] = isListed ? [saved.attribute, ""] : [NEW_VALUE, saved.attribute];
    attribute.onchange();
  }
  form.dataset.saved = keyOfLabel(saved);
  if (!canUndo(photo, saved) && document.activeElement === undo) label.focus();
  undo.disabled = !canUndo(photo, saved);
  say($("output", form), (saved.label ? `Saved as ${nameOf(saved)}.` : "No label is saved.") + remark);
}

// Only the forms whose label has changed are touched, so that a choice which is not yet saved stays.
async function refreshLabels() {
  const asked = changesBegun;
  const idle = [...state.photos.values()].filter((photo) => !changing.has(photo));
  if (!idle.length) return;
  const labels = await loggedLabels(idle).catch((error) => error);
  if (asked !== changesBegun) return;
  idle.forEach((photo, index) => {
    const form = formOf(photo);
    if (!form) return;
    if (labels instanceof Error) {
      if (!form.dataset.saved) say($("output", form), `The label is not known just now: ${labels.message}.`, true);
    } else if (form.dataset.saved !== keyOfLabel(labels[index])) showLabel(photo, labels[index]);
  });
}

const refresh = () => Promise.all([refreshLabels(), refreshGroups()]);

// One change at a time for a photo. A refresh that began before a change may be out of date, and is dropped.
const changing = new Set();
let changesBegun = 0;
async function change(photo, work) {
  if (changing.has(photo)) return;
  changing.add(photo);
  changesBegun += 1;
  say($("output", formOf(photo)), "Saving…");
  try {
    await work();
    keepHistory();
  } catch (error) {
    say($("output", formOf(photo)), `Not saved: ${error.message}. Try again.`, true);
  } finally {
    changing.delete(photo);
  }
  await refresh();
}

async function save(photo, wanted) {
  const shown = formOf(photo).dataset.saved;
  const [before] = await loggedLabels([photo]);
  await replaceLabel(photo, before, wanted);
  if (keyOfLabel(before) !== keyOfLabel(wanted)) photo.changes.push({ before, after: wanted });
  const wasUnseen = before.label && ![shown, keyOfLabel(wanted)].includes(keyOfLabel(before));
  showLabel(photo, wanted, wasUnseen ? ` It replaces ${nameOf(before)}, which was saved elsewhere.` : "");
}

async function undoLast(photo) {
  const [current] = await loggedLabels([photo]);
  if (!canUndo(photo, current)) return showLabel(photo, current, " It was changed elsewhere, so nothing was undone.");
  const { before } = photo.changes.at(-1);
  await replaceLabel(photo, current, before);
  photo.changes.pop();
  showLabel(photo, before);
}

async function replaceLabel({ id }, current, wanted) {
  const items = [];
  // Only a withdrawal takes an attribute back. It is sent only where what follows it cannot be refused.
  if (!wanted.label || (current.attribute && !wanted.attribute)) items.push({ id, withdraw: true });
  if (wanted.label) items.push({ id, ...wanted, ...(wanted.label === NO_CLASS && { label: null, none_of_these: true }) });
  const outcomes = await call("v1/feedback", JSON.stringify(items), AbortSignal.timeout(SAVE_TIMEOUT_MS));
  const refused = outcomes.find((outcome) => outcome.error);
  if (refused) throw new Error(refused.error);
}

function showAnswer(figure, title, answer, picture, [width, height]) {
  figure.hidden = !answer;
  if (!answer) return;
  $("figcaption", figure).textContent = `${title}: ${answer.label}`;
  const best = Object.entries(answer.scores).sort((a, b) => b[1] - a[1]).slice(0, SCORES_SHOWN);
  $("ol", figure).replaceChildren(
    ...best.map(([label, value]) =>
      element("li", {}, element("span", {}, label), element("progress", { value, ariaHidden: "true" }), element("span", {}, percent(value))),
    ),
  );
  const ariaLabel = answer.heatmap ? `What speaks for ${answer.label}` : "The photo";
  const context = Object.assign($("canvas", figure), { width: picture.width, height: picture.height, ariaLabel }).getContext("2d");
  context.drawImage(picture, 0, 0);
  if (!answer.heatmap) return;
  const [left, top, right, bottom] = answer.box;
  context.scale(picture.width / width, picture.height / height);
  context.drawImage(heatLayer(answer.heatmap), left, top, right - left, bottom - top);
}

function thumbnailOf(picture) {
  const scale = THUMBNAIL_SIDE / Math.max(picture.width, picture.height);
  const canvas = element("canvas", { width: Math.ceil(picture.width * scale), height: Math.ceil(picture.height * scale) });
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.7);
}

function heatLayer(heatmap) {
  const pixels = heatmap.flat().flatMap((heat) => {
    const position = heat * (COLOURS.length - 1);
    const [below, above] = [COLOURS[Math.floor(position)], COLOURS[Math.ceil(position)]];
    return [...below.map((level, channel) => level + (above[channel] - level) * (position % 1)), 70 + 127 * heat];
  });
  const layer = new OffscreenCanvas(heatmap[0].length, heatmap.length);
  layer.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), layer.width), 0, 0);
  return layer;
}

async function refreshGroups() {
  if (isOpen()) return;
  let report;
  try {
    report = await call("v1/groups");
  } catch (error) {
    $("#summary").textContent = `No figures just now: ${error.message}`;
    $("#groups").replaceChildren();
    return;
  }
  if (report.model !== state.model.id) showError("The model has been replaced. Reload the page to see the new one.");
  const { counts, outsiders, max_error: bound } = report.decisions;
  const number = (count) => count.toLocaleString();
  $("#summary").textContent =
    `In the last ${report.window_days} days there were ${number(report.predictions)} predictions: ${number(counts.accept)} accepted, ` +
    `${number(counts.unsure)} unsure and ${number(counts.none_of_these)} none of these. Feedback gave a class to ` +
    `${number(report.labels)} of them, and put ${number(Object.values(outsiders).reduce((a, b) => a + b))} in no class.` +
    (bound === null ? "" : ` The model promises to accept at most ${percent(bound)} of a group wrongly.`);
  $("#groups").replaceChildren(...groupRows(report));
}

function groupRows(report) {
  const keyOf = (group) => JSON.stringify([group.label, group.attribute]);
  const byKey = (groups = []) => new Map(groups.map((group) => [keyOf(group), group]));
  const [plain, inferred, decided] = [report.plain, report.by_source.inferred, report.decisions].map((each) => byKey(each?.groups));
  const broken = byKey(report.decisions.bound.filter((check) => check.broken));
  const accuracy = (each) => (each?.count ? `${percent(each.accuracy)} (${percent(each.low)} to ${percent(each.high)})` : "–");
  const columns = [...document.querySelectorAll("thead th")].slice(1).map((heading) => heading.textContent);
  return report.groups.map((group) => {
    const key = keyOf(group);
    const isWorst = group.count > 0 && group.accuracy === report.worst_group.accuracy;
    const className = isWorst ? "worst" : group.enough_evidence ? "" : "small";
    const isBroken = broken.has(key) || broken.has(keyOf({ ...group, attribute: null }));
    const remarks = [isWorst && "worst group", !group.enough_evidence && "too little evidence", isBroken && "bound broken"];
    const tags = remarks.filter(Boolean).flatMap((text) => [" ", element("span", { className: "tag" }, text)]);
    const name = [group.label, group.attribute].filter(Boolean).join(" / ");
    const guessed = inferred.get(key)?.count;
    const shares = ["accepted", "wrongly_accepted"].map((share) => (group.count ? percent(decided.get(key)[share]) : "–"));
    const texts = [guessed ? `${group.count} (${guessed} inferred)` : group.count, accuracy(group), accuracy(plain.get(key)), ...shares];
    const cells = texts.map((text) => element("td", {}, element("span", {}, text)));
    cells.forEach((cell, index) => (cell.dataset.column = columns[index]));
    return element("tr", { className }, element("th", { scope: "row" }, name, ...tags), ...cells);
  });
}

$("#key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  state.key = $("#key").value.trim();
  start();
});
$("#task").addEventListener("change", ({ target }) => (location.search = new URLSearchParams({ task: target.value })));
$("#file").addEventListener("change", ({ target }) => {
  take(target.files);
  target.value = "";
});
addEventListener("paste", (event) => take(event.clipboardData.files));
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    $("#drop").classList.toggle("over", name === "dragover");
    if (name === "drop") take(event.dataTransfer.files);
  });
}
setInterval(() => document.hidden || $("main").hidden || refresh(), REFRESH_MS);
document.addEventListener("visibilitychange", () => document.hidden || $("main").hidden || refresh());
start();
