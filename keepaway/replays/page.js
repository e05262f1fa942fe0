// A row is one state of the episode. The last row has no decisions, so it shows the previous row's.
const getElement = (id) => document.getElementById(id);
const replay = JSON.parse(getElement("data").textContent);
const trajectory = {}; // The flattened arrays of `Trajectory`, by field name.
for (const [name, base64] of Object.entries(replay.arrays)) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  trajectory[name] = new Float32Array(await new Response(stream).arrayBuffer());
}

const TARGET_COUNT = replay.targets.length;
const TRAIL_CYCLES = 15;
const ENDING_CYCLES = 40;
const MARKER_PATH = "M0.6 0.8L1.6 0L0.6 -0.8A1 1 0 1 0 0.6 0.8";
const HTML_TAGS = ["li", "span", "b", "i", "div", "button", "option"]; // All others are SVG.
const fieldView = getElement("field-view");
const observerSelect = getElement("observer");
const playerCount = replay.keepers + replay.takers;
const isCrowded = document.body.classList.toggle("crowded", playerCount > 9);
const lastRow = replay.cycles - replay.firstCycle;
const unit = replay.field / 20; // Keeps the markers' screen size independent of the field size.
const markerSize = 0.45 * unit;

const range = (length) => [...Array(length).keys()];
const players = range(playerCount);
const keepers = range(replay.keepers);
const isKeeper = (player) => player < replay.keepers;
const formatSeconds = (row) => ((replay.firstCycle + row) / 10).toFixed(1);
const formatScore = (score, fallback) => (Number.isFinite(score) ? `${+score.toPrecision(4)}` : fallback);
const getName = (player) => (isKeeper(player) ? `K${player}` : `T${player - replay.keepers}`);
const getSide = (player) => (isKeeper(player) ? "keeper" : "taker");
const getDecisionRow = (row) => Math.min(row, lastRow - 1);
const getRole = (row, player) => replay.roleNames[trajectory.role[getDecisionRow(row) * playerCount + player]];
const getAction = (row, player) => trajectory.action[getDecisionRow(row) * playerCount + player];
const getVector = (array, index) => array.slice(2 * index, 2 * index + 2);
const getPosition = (row, player) => getVector(trajectory.position, row * playerCount + player);
const getBallPosition = (row) => getVector(trajectory.ball_position, row);
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function getScores(row, keeper, length) {
  const offset = (getDecisionRow(row) * replay.keepers + keeper) * TARGET_COUNT;
  return [...trajectory.scores.slice(offset, offset + length)];
}

// Pass action 0 is the holder, and the others are its teammates by distance.
const getReceiver = (row, holder, action) =>
  trajectory.receivers[(getDecisionRow(row) * replay.keepers + holder) * replay.keepers + action];

// Colors by rank, so that an outlier does not hide the differences among the other scores.
function getHeatmapColor(score, scores) {
  if (!Number.isFinite(score)) return "#0004";
  const finiteScores = scores.filter(Number.isFinite);
  const quantile = finiteScores.filter((value) => value < score).length / Math.max(finiteScores.length - 1, 1);
  return `hsl(${265 + 150 * quantile} 75% ${28 + 36 * quantile}%)`;
}

function createElement(tag, attributes = {}, ...children) {
  const element = HTML_TAGS.includes(tag)
    ? document.createElement(tag)
    : document.createElementNS(fieldView.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createBar = (fraction) => createElement("span", { class: "bar", style: `--fraction: ${100 * fraction}%` });

function describeOutcome() {
  const duration = `after ${formatSeconds(lastRow)} s`;
  if (replay.outcome === "truncated") return `Stopped at the cap ${duration}, with the ball not lost`;
  if (replay.outcome === "out") return `The ball went out ${duration}`;
  const getBallDistance = (player) => distance(getPosition(lastRow, player), getBallPosition(lastRow));
  const takers = players.slice(replay.keepers).sort((a, b) => getBallDistance(a) - getBallDistance(b));
  return `Taken ${duration}, with ${getName(takers[0])} nearest the ball`;
}

// Returns the receiver of a pass, the marked keeper, or undefined.
function getTargetPlayer(row, player) {
  const role = getRole(row, player);
  if (role === "pass") return getReceiver(row, player, getAction(row, player));
  return role === "mark" ? getAction(row, player) - 1 : undefined;
}

function describeRole(row, player) {
  const role = getRole(row, player);
  const target = getTargetPlayer(row, player);
  return target === undefined ? role : `${role}${role === "pass" ? " to" : ""} ${getName(target)}`;
}

// Evaluates `getVectorAt(row)` at a fractional row, which smooths slow playback.
function interpolate(time, getVectorAt) {
  const row = Math.floor(time);
  const [start, end] = [row, Math.min(row + 1, lastRow)].map(getVectorAt);
  return [0, 1].map((axis) => start[axis] + (time - row) * (end[axis] - start[axis]));
}

function createBeliefOverlay(time, observerIndex) {
  const getBeliefIndex = (row) => row * replay.observers.length + observerIndex;
  const [cx, cy] = interpolate(time, (row) => getVector(trajectory.believed_ball, getBeliefIndex(row)));
  const outlines = players.map((player) => {
    const getIndex = (row) => getBeliefIndex(row) * playerCount + player;
    const [x, y] = interpolate(time, (row) => getVector(trajectory.believed_position, getIndex(row)));
    const isObserver = getName(player) === replay.observers[observerIndex];
    const angle = trajectory.believed_body[getIndex(Math.floor(time))];
    const transform = `translate(${x} ${y}) rotate(${angle}) scale(${isObserver ? 1.35 * markerSize : markerSize})`;
    const className = isObserver ? "observer" : getSide(player);
    return createElement("path", { class: className, d: MARKER_PATH, transform, "stroke-width": 0.16 });
  });
  const ball = createElement("circle", { id: "believed-ball", cx, cy, r: 0.3 * unit });
  return createElement("g", { class: "belief" }, ...outlines, ball);
}

// `focusedKeeper` is the keeper whose GetOpen scores are drawn, or undefined.
function drawField(time, focusedKeeper) {
  const row = Math.floor(time);
  const halfSize = replay.field / 2;
  const positions = players.map((player) => interpolate(time, (index) => getPosition(index, player)));
  const [ballX, ballY] = interpolate(time, getBallPosition);
  const shapes = [];
  const addShape = (...parameters) => shapes.push(createElement(...parameters));
  addShape("rect", { class: "field", x: -halfSize, y: -halfSize, width: replay.field, height: replay.field });

  const scores = focusedKeeper === undefined ? [] : getScores(row, focusedKeeper, TARGET_COUNT);
  replay.targets.forEach(([cx, cy], target) => {
    const r = (Number.isFinite(scores[target]) ? 0.3 : 0.1) * unit;
    addShape("circle", { cx, cy, r, fill: getHeatmapColor(scores[target], scores), opacity: 0.8 });
  });
  const trail = range(Math.min(row, TRAIL_CYCLES) + 1).map((age) => getBallPosition(row - age).join());
  addShape("polyline", { class: "trail", points: `${ballX},${ballY} ${trail.join(" ")}` });

  positions.forEach(([x, y], player) => {
    const role = getRole(row, player);
    const target = role === "get open" ? replay.targets[getAction(row, player)] : positions[getTargetPlayer(row, player)];
    if (target) {
      const line = { x1: x, y1: y, x2: target[0], y2: target[1], "stroke-dasharray": 0.22 * unit };
      addShape("line", { class: `target-line ${getSide(player)} ${role === "pass" ? "pass" : ""}`, ...line });
    }
  });
  positions.forEach(([x, y], player) => {
    // The most common roles have no label, since the labels would overlap.
    const role = getRole(row, player);
    const hasLabel = isCrowded ? isKeeper(player) && role !== "get open" : isKeeper(player) || role !== "intercept";
    const label = hasLabel ? describeRole(row, player) : "";
    const transform = `rotate(${trajectory.body[row * playerCount + player]}) scale(${markerSize})`;
    addShape("g", { class: getSide(player), transform: `translate(${x} ${y})` },
      createElement("circle", { class: "kickable-area", r: replay.kickableDistance }),
      createElement("path", { class: "player-marker", d: MARKER_PATH, transform }),
      createElement("text", { class: "number", "font-size": 0.5 * unit }, getName(player).slice(1)),
      createElement("text", { class: "role", y: 1.05 * unit, "font-size": 0.42 * unit }, label));
  });
  addShape("circle", { id: "ball", class: "ball", cx: ballX, cy: ballY, r: 0.2 * unit });
  if (observerSelect.value >= 0) shapes.push(createBeliefOverlay(time, +observerSelect.value));
  if (row === lastRow) {
    addShape("text", { class: "banner", y: -halfSize - unit, "font-size": 0.7 * unit }, describeOutcome());
  }
  fieldView.replaceChildren(...shapes);
}

function drawPlayerPanel(row) {
  getElement("players").replaceChildren(...players.map((player) =>
    createElement("li", { class: getSide(player) },
      createElement("b", {}, getName(player)),
      createElement("span", {}, describeRole(row, player)),
      createBar(trajectory.stamina[row * playerCount + player] / replay.maxStamina))));
}

const isPassDecision = (row, keeper) => getRole(row, keeper) === "hold"
  || (getRole(row, keeper) === "pass" && (row === 0 || getRole(row - 1, keeper) !== "pass"));

// Shows the most recent Pass decision, which stays visible while the ball travels.
function drawPassPanel(currentRow) {
  let row = getDecisionRow(currentRow);
  let holder;
  while (row >= 0 && (holder = keepers.find((keeper) => isPassDecision(row, keeper))) === undefined) row--;
  const hasDecision = holder !== undefined;
  const values = hasDecision ? getScores(row, holder, replay.keepers) : keepers.map(() => NaN);
  const finiteValues = values.filter(Number.isFinite);
  const low = Math.min(0, ...finiteValues), high = Math.max(0, ...finiteValues);
  const describePass = (action) => (hasDecision ? `to ${getName(getReceiver(row, holder, action))}` : "pass");
  getElement("pass-caption").textContent =
    hasDecision ? `${getName(holder)} at ${formatSeconds(row)} s` : "no decision yet";
  getElement("pass").replaceChildren(...values.map((value, action) =>
    createElement("li", { class: hasDecision && action === getAction(row, holder) ? "selected" : "" },
      createElement("span", {}, action === 0 ? "hold" : describePass(action)),
      createBar(Number.isFinite(value) && high > low ? (value - low) / (high - low) : 0),
      createElement("span", {}, formatScore(value, "–")))));
}

const heatmaps = keepers.map((keeper) => {
  const heatmap = createElement("div", { class: "grid" });
  const button = createElement("button", {}, heatmap, getName(keeper));
  button.onclick = () => { selectedKeeper = keeper; seekTo(currentTime, true); };
  getElement("get-open").append(button);
  return heatmap;
});

function drawGetOpenPanel(row, focusedKeeper) {
  heatmaps.forEach((heatmap, keeper) => {
    const isActive = getRole(row, keeper) === "get open";
    const scores = isActive ? getScores(row, keeper, TARGET_COUNT) : [];
    heatmap.parentElement.setAttribute("aria-pressed", keeper === focusedKeeper);
    heatmap.replaceChildren(...range(TARGET_COUNT).map((target) => createElement("i", {
      class: isActive && target === getAction(row, keeper) ? "selected" : "",
      style: `background: ${getHeatmapColor(scores[target], scores)}`,
      title: `point ${target}: ${formatScore(scores[target], "no score")}`,
    })));
  });
}

let currentTime = 0; // In rows; fractional during playback.
let displayedRow = -1;
let selectedKeeper = 0;
let isPlaying = false;
let previousTimestampMs = 0;

// Draws the field at `time`, and the panels if the row has changed or `forceRedraw` is set.
function seekTo(time, forceRedraw = false) {
  currentTime = Math.max(0, Math.min(time, lastRow));
  const row = Math.floor(currentTime);
  const focusedKeeper = [selectedKeeper, ...keepers].find((keeper) => getRole(row, keeper) === "get open");
  drawField(currentTime, focusedKeeper);
  if (row === displayedRow && !forceRedraw) return;
  displayedRow = getElement("scrubber").value = row;
  getElement("clock").value = `${formatSeconds(row)} / ${formatSeconds(lastRow)} s`;
  drawPlayerPanel(row);
  drawPassPanel(row);
  drawGetOpenPanel(row, focusedKeeper);
}

function setPlaying(shouldPlay) {
  isPlaying = shouldPlay;
  getElement("play").textContent = isPlaying ? "Pause" : "Play";
  seekTo(isPlaying && currentTime === lastRow ? 0 : Math.floor(currentTime));
}

function advanceAnimation(timestampMs) {
  if (isPlaying) {
    const elapsedCycles = Math.min(timestampMs - previousTimestampMs, 250) / 100;
    seekTo(currentTime + elapsedCycles * getElement("speed").value);
    if (currentTime === lastRow) setPlaying(false);
  }
  previousTimestampMs = timestampMs;
  requestAnimationFrame(advanceAnimation);
}

function pauseAt(row) {
  setPlaying(false);
  seekTo(row);
}

const viewExtent = replay.field / 2 + 2 * unit;
fieldView.setAttribute("viewBox", [-viewExtent, -viewExtent, 2 * viewExtent, 2 * viewExtent].join(" "));
fieldView.setAttribute("stroke-width", 0.06 * unit);
document.title = getElement("title").textContent = replay.title;
getElement("policy-names").textContent = replay.policyNames;
getElement("ending").textContent = describeOutcome();
getElement("beliefs").hidden = replay.observers.length === 0;
observerSelect.append(...replay.observers.map((name, value) => createElement("option", { value }, name)));
observerSelect.value = replay.observers.indexOf(replay.observer);
observerSelect.onchange = () => seekTo(currentTime);
getElement("scrubber").max = lastRow;
getElement("scrubber").oninput = (event) => pauseAt(+event.target.value);
getElement("play").onclick = () => setPlaying(!isPlaying);
getElement("back").onclick = () => pauseAt(displayedRow - 1);
getElement("forward").onclick = () => pauseAt(displayedRow + 1);
getElement("watch-ending").onclick = () => { seekTo(lastRow - ENDING_CYCLES); setPlaying(true); };
document.onkeydown = (event) => {
  const buttonId = { " ": "play", ArrowLeft: "back", ArrowRight: "forward" }[event.key];
  if (!buttonId || event.target.matches("select")) return;
  event.preventDefault();
  getElement(buttonId).click();
};
// Releasing the space bar would otherwise click the focused button.
document.onkeyup = (event) => { if (event.key === " ") event.preventDefault(); };
seekTo(0);
requestAnimationFrame(advanceAnimation);
