"use strict";

const clip = new Clip(data.clip);
const axes = data.axes && new Clip(data.axes);
const camera = new Camera(byId("stage"));
const checked = (id) => byId(id)?.checked;
// Point lights are shown bare, as a study's participants see them.
const on = (id) => checked("sticks") && checked(id);
let frame = 0;
let playing = !prefersStill;

function drawAxes([origin, ...tips], width) {
  tips.forEach((tip, i) => camera.line(origin, tip, colour(`axis${i}`), width));
}

function draw() {
  const now = Math.floor(frame);
  const at = data.breaks.includes(now + 1) ? now : frame; // nothing is invented across a long gap
  const pose = clip.pose(at);
  camera.aim(clip, pose, checked("follow") ? 0 : 0.8);
  if (on("floor")) drawFloor(camera);
  if (on("sticks")) drawBones(camera, pose, data.bones);
  const colours = pose.map(() => "#fff");
  if (on("torso")) for (const marker of data.torso) colours[marker] = colour("torso");
  for (const [marker, start, stop] of on("filled") ? data.gaps : []) {
    if (start <= now && now < stop) camera.dot(pose[marker], (colours[marker] = colour("filled")), 0.019);
  }
  pose.forEach((point, marker) => camera.dot(point, colours[marker]));
  if (on("axes")) {
    drawAxes(axes.pose(0), 1);
    drawAxes(axes.pose(at), 3);
  }
  Object.assign(camera.pen, { font: `${12 * devicePixelRatio}px sans-serif`, fillStyle: "#c5cfdd" });
  for (const [marker, name] of on("names") ? data.markers.entries() : []) {
    const [x, y, size] = camera.project(pose[marker]);
    camera.pen.fillText(name, x + 0.016 * size, y);
  }
  byId("overlays").disabled = !checked("sticks");
  byId("scrub").value = now;
  byId("time").value = `${data.times[now].toFixed(2)} s`;
  byId("play").textContent = playing ? "Pause" : "Play";
}

function drawGaps() {
  const { width, height } = byId("gaps");
  const pen = byId("gaps").getContext("2d");
  const mark = (start, stop, style) => {
    pen.fillStyle = style;
    pen.fillRect((width * start) / clip.last, 0, Math.max(3, (width * (stop - start)) / clip.last), height);
  };
  for (const [, start, stop] of data.gaps) mark(start, stop, colour("filled"));
  for (const start of data.breaks) mark(start, start, colour("ink"));
}

function seek(to) {
  frame = clamp(Math.round(to), 0, clip.last);
  playing = false;
}

function advance(seconds) {
  if (playing) frame = (frame + seconds * clip.rate * byId("speed").value) % Math.max(clip.last, 1e-9);
  return playing;
}

byId("play").onclick = () => (playing = !playing);
byId("scrub").oninput = (event) => seek(event.target.value);
byId("follow").onchange = () => (camera.pin = null);
steer(camera, { " ": byId("play").onclick, ",": () => seek(frame - 1), ".": () => seek(frame + 1) });
drawGaps();
keepDrawn(advance, draw);
