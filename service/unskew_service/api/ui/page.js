"use strict";

const REFRESH_MS = 5000;
const SCORES_SHOWN = 5;
const CANVAS_SIDE = 900;
// The colours of the PNG overlay.
const COLOURS = [[10, 10, 60], [120, 30, 130], [230, 80, 60], [255, 190, 40], [255, 255, 190]];

const $ = (selector) => document.querySelector(selector);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const state = { key: "", model: null, predictionId: null, upload: 0 };

// Text from the service only ever becomes text nodes.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Paths are relative, so that the page also works behind a proxy's prefix.
async function call(path, body, headers = {}) {
  if (state.key) headers.Authorization = `Bearer ${state.key}`;
  const reply = await fetch(path, { method: body ? "POST" : "GET", body, headers });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    $("#key-form").hidden = false;
    $("main").hidden = true;
    throw new Error(state.key ? "That key was refused." : "");
  }
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.error ?? `The service answered ${reply.status}.`);
}

const callJson = async (...request) => (await call(...request)).json();

async function showingErrors(action) {
  $("#error").hidden = true;
  try {
    await action();
  } catch (error) {
    $("#error").textContent = error.message;
    $("#error").hidden = !error.message;
  }
}

async function start() {
  const model = (state.model = await callJson("v1/model"));
  $("#model").textContent = `${model.task.name} · ${model.method} · ${model.id} · ${model.device}, ${model.precision}`;
  $("#main h2").textContent = model.method === "plain" ? "Served (not debiased)" : "Debiased";
  $("#label").replaceChildren(new Option("choose", ""), ...model.classes.map((name) => new Option(name, name)));
  const [values = {}] = Object.values(model.task.attributes);
  $("#attributes").replaceChildren(...Object.keys(values).map((value) => new Option(value, value)));
  $("#key-form").hidden = true;
  $("main").hidden = false;
  await refreshGroups();
}

async function classify(file) {
  const upload = ++state.upload;
  const route = "heatmap" in state.model.encoder.graphs ? "v1/explain" : "v1/classify";
  const send = (query) => callJson(route + query, file, { "Content-Type": "application/octet-stream" });
  $("#result").hidden = true;
  $("#busy").textContent = `Classifying ${file.name}…`;
  try {
    const [main, plain, picture] = await Promise.all([
      send(""),
      route === "v1/explain" && "plain" in state.model.heads ? send("?plain=true") : null,
      // The service reads formats, such as HEIC, that a browser may not: the map is then shown alone.
      createImageBitmap(file).catch(() => null),
    ]);
    if (upload !== state.upload) return;
    showAnswer($("#main"), main, picture);
    showAnswer($("#plain"), plain, picture);
    state.predictionId = main.id;
    $("#feedback").reset();
    $("#outcome").textContent = "";
    $("#result").hidden = false;
  } finally {
    if (upload === state.upload) $("#busy").textContent = "";
  }
  await refreshGroups();
}

function showAnswer(figure, answer, picture) {
  figure.hidden = !answer;
  if (!answer) return;
  figure.querySelector(".answer").textContent = answer.label;
  const best = Object.entries(answer.scores).sort((a, b) => b[1] - a[1]).slice(0, SCORES_SHOWN);
  figure.querySelector("ol").replaceChildren(
    ...best.map(([label, value]) =>
      element("li", element("span", label), Object.assign(element("progress"), { value }), element("span", percent(value))),
    ),
  );
  const canvas = figure.querySelector("canvas");
  canvas.ariaLabel = `What speaks for ${answer.label}`;
  paint(canvas, picture, answer);
}

function paint(canvas, picture, { heatmap, box = [0, 0, 1, 1] }) {
  const [left, top, right, bottom] = box;
  const [width, height] = picture ? [picture.width, picture.height] : [left + right, top + bottom];
  const scale = CANVAS_SIDE / Math.max(width, height);
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  if (picture) context.drawImage(picture, 0, 0);
  if (heatmap) context.drawImage(heatLayer(heatmap), left, top, right - left, bottom - top);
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

async function sendFeedback() {
  const item = { id: state.predictionId, label: $("#label").value, attribute: $("#attribute").value };
  const { status } = await callJson("v1/feedback", JSON.stringify(item), { "Content-Type": "application/json" });
  await refreshGroups();
  $("#outcome").textContent = `Label ${status}.`;
}

async function refreshGroups() {
  let report;
  try {
    report = await callJson("v1/groups");
  } catch (error) {
    $("#summary").textContent = `No figures just now: ${error.message}`;
    $("#groups").replaceChildren();
    return;
  }
  const counts = `${report.predictions.toLocaleString()} predictions, ${report.labels.toLocaleString()} labelled`;
  $("#summary").textContent = `Last ${report.window_days} days: ${counts}.`;
  const judged = report.groups.filter((group) => group.enough_evidence);
  const lowest = Math.min(...judged.map((group) => group.accuracy));
  $("#groups").replaceChildren(...report.groups.map((group) => groupRow(group, report, lowest)));
}

function groupRow(group, report, lowest) {
  const same = (other) => other?.groups.find((each) => each.label === group.label && each.attribute === group.attribute);
  const accuracy = (each) => (each?.count ? `${percent(each.accuracy)} (${percent(each.low)} to ${percent(each.high)})` : "–");
  const [className, remark] = !group.enough_evidence
    ? ["small", "too little evidence"]
    : group.accuracy === lowest ? ["worst", "worst group"] : ["", ""];
  const inferred = same(report.by_source.inferred)?.count ?? 0;
  const cells = [group.label, group.attribute ?? "–", group.count, inferred, accuracy(group), accuracy(same(report.plain)), remark];
  return Object.assign(element("tr", ...cells.map((cell) => element("td", cell))), { className });
}

function onSubmit(form, action) {
  $(form).addEventListener("submit", (event) => {
    event.preventDefault();
    showingErrors(action);
  });
}

function take([file]) {
  if (file && !$("main").hidden) showingErrors(() => classify(file));
}

onSubmit("#feedback", sendFeedback);
onSubmit("#key-form", () => {
  state.key = $("#key").value.trim();
  return start();
});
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
setInterval(() => document.hidden || $("main").hidden || refreshGroups(), REFRESH_MS);
showingErrors(start);
