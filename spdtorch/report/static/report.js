// Shows the chosen clip of a report beside its neighbours, its probabilities and the body parts behind its label.
"use strict";

const REACH = 24; // how near to a point of the map a tap must be, in pixels
const panels = [...byId("players").children].map((figure) => ({ figure, camera: new Camera(figure.firstChild) }));
const cameras = panels.map((panel) => panel.camera);
const quoted = (label) => `“${data.labels[label]}”`;
let playing = false;
let time = 0;
let marked = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A row of a `.bars` grid. The bar runs from `from` to `to`, as shares of the row's width.
function bar(name, from, to, value, className) {
  const style = `margin-left: ${100 * Math.min(from, to)}%; width: ${100 * Math.abs(to - from)}%`;
  return [element("span", { title: name }, name), element("i", {}, element("i", { style, className })), element("span", {}, value)];
}

function showPushes(index) {
  const { pushes, predicted, rival, ratings, column } = data.cases[index];
  byId("unexplained").hidden = pushes !== null;
  byId("pushes").replaceChildren();
  byId("lead").textContent = "";
  marked = [];
  if (!pushes) return;
  const ranked = data.parts.map(([name, markers], i) => ({ name, markers, push: pushes.by_part[i] }));
  const wrongWay = ratings && ratings[column][2] < ratings[column][1] ? -1 : 1; // the cause of too low a rating pushes down
  ranked.sort((a, b) => wrongWay * (b.push - a.push));
  const widest = Math.max(...pushes.by_part.map(Math.abs));
  const digits = clamp(1 - Math.floor(Math.log10(widest || 1)), 0, 8);
  if (wrongWay * ranked[0].push > 0) marked = ranked[0].markers;
  for (const [place, { name, push }] of ranked.entries()) {
    const value = push.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "exceptZero" });
    const look = wrongWay * push < 0 ? "against" : place === 0 ? "strongest" : "";
    byId("pushes").append(...bar(name, 0.5, 0.5 + push / (2 * widest || 1), value, look));
  }
  const meaning = ratings
    ? `A bar is how much higher the fold's model puts ${ratings[column][0]} than when the part is made average.`
    : `${quoted(predicted)} led ${quoted(rival)} by ${pushes.lead.toFixed(digits)} in score. A bar is how much of that lead ` +
      `the fold's model loses when the part is made average. Bars to the left spoke for ${quoted(rival)}.`;
  byId("lead").textContent = meaning + (marked.length && data.movement[index] ? " The strongest part is orange in the clips." : "");
}

function showPlayers(index) {
  const shown = [index, ...data.cases[index].near];
  panels.forEach((panel, place) => {
    const [clip, movement] = [data.clips[shown[place]], data.movement[index] && data.movement[shown[place]]];
    panel.figure.hidden = !clip;
    panel.camera.canvas.hidden = !movement;
    panel.clip = movement && new Clip(movement);
    if (!clip) return;
    const part = movement && clip.cut ? `, ${(panel.clip.last / panel.clip.rate).toFixed(0)} s of it` : "";
    panel.figure.querySelector("b").textContent = place ? `Nearest ${quoted(clip.label)} in training` : "This clip";
    panel.figure.querySelector("span").textContent = (place ? `${clip.name}, by ${clip.subject}` : `by ${clip.subject}`) + part;
    if (movement) panel.camera.fit(panel.clip, 0);
  });
  const { clip } = panels[0];
  byId("controls").hidden = !clip;
  byId("unplayed").hidden = Boolean(clip);
  byId("scrub").max = Math.max(...panels.map(({ clip }) => (clip ? clip.last / clip.rate : 0)));
  [time, playing] = [0, !prefersStill];
}

function showRatings({ ratings, column }) {
  const short = (number) => Number(number.toPrecision(3));
  const [name, truth, predicted] = ratings[column];
  byId("verdict").textContent = `Rated ${short(truth)} for ${name}, and predicted ${short(predicted)}`;
  byId("probabilities").replaceChildren(
    ...ratings.map(([name, truth, value, margin]) =>
      element("p", {}, `${name}: ${short(value)} (${short(value - margin)} to ${short(value + margin)}); rated ${short(truth)}`),
    ),
  );
}

function showProbabilities({ predicted, probabilities }, label) {
  byId("verdict").textContent =
    label === predicted ? `Recognised as ${quoted(label)}` : `Labelled ${quoted(label)}, but predicted ${quoted(predicted)}`;
  byId("probabilities").replaceChildren(
    ...probabilities.flatMap(([one, share]) =>
      bar(data.labels[one] + (one === label ? " (true)" : ""), 0, share, `${Math.round(100 * share)}%`, one === label ? "true" : ""),
    ),
  );
}

function choose(index) {
  const [{ name, label }, found] = [data.clips[index], data.cases[index]];
  byId("name").textContent = name;
  byId("declined").hidden = !found.declined;
  byId("declined").textContent = `It would be declined: ${found.declined}`;
  (found.ratings ? showRatings : showProbabilities)(found, label);
  byId("command").textContent = found.command;
  showPushes(index);
  byId("case").showModal();
  showPlayers(index);
  byId("case").scrollTop = 0;
}

function draw() {
  for (const { camera, clip } of panels.filter((panel) => panel.clip)) {
    const pose = clip.pose(time * clip.rate > clip.last ? (time * clip.rate) % (clip.last || 1e-9) : time * clip.rate);
    camera.aim(clip, pose, 0);
    drawFloor(camera);
    drawBones(camera, pose, data.bones);
    for (const point of pose) camera.dot(point, "#fff");
    for (const marker of marked) camera.dot(pose[marker], colour("torso"), 0.016);
  }
  byId("scrub").value = time;
  byId("time").value = `${time.toFixed(1)} s`;
  byId("play").textContent = playing ? "Pause" : "Play";
}

for (const row of document.querySelectorAll("tr[data-clip]")) row.onclick = () => choose(row.dataset.clip);
byId("plane").onclick = (event) => {
  const points = [...byId("plane").querySelectorAll("[data-clip]")];
  const gaps = points.map((point) => {
    const { x, y, width, height } = point.getBoundingClientRect();
    return Math.hypot(x + width / 2 - event.x, y + height / 2 - event.y);
  });
  const least = Math.min(...gaps);
  if (least < REACH) choose(points[gaps.indexOf(least)].dataset.clip);
};
byId("play").onclick = () => (playing = !playing);
byId("scrub").oninput = (event) => ([time, playing] = [Number(event.target.value), false]);
for (const { canvas } of cameras) followGestures(canvas, cameras);

animate((seconds) => {
  if (!byId("case").open) return true;
  if (playing) time = (time + seconds) % (Number(byId("scrub").max) || 1);
  draw();
  return true;
});
