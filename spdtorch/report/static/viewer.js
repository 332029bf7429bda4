"use strict";

const clip = new Clip(data.clip);
const axes = data.axes && new Clip(data.axes);
const camera = new Camera(byId("stage"));
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const on = (id) => byId(id)?.checked;
let frame = 0;
let playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
let stale = true;

function drawFloor() {
  const [x0, y0] = camera.target.map((value) => Math.round(4 * value) / 4);
  for (let x = x0 - 2; x <= x0 + 2; x += 0.25) {
    for (let y = y0 - 2; y <= y0 + 2; y += 0.25) {
      const strength = 0.32 - 0.17 * Math.hypot(x - camera.target[0], y - camera.target[1]);
      if (strength <= 0) continue;
      camera.line([x - 0.125, y, 0], [x + 0.125, y, 0], `rgb(150 175 210 / ${strength})`, 1);
      camera.line([x, y - 0.125, 0], [x, y + 0.125, 0], `rgb(150 175 210 / ${strength})`, 1);
    }
  }
}

function drawAxes([origin, ...tips], width) {
  tips.forEach((tip, i) => camera.line(origin, tip, colour(`axis${i}`), width));
}

function draw() {
  const now = Math.floor(frame);
  const at = data.breaks.includes(now + 1) ? now : frame; // nothing is invented across a long gap
  const pose = clip.pose(at);
  camera.aim(clip, pose, on("follow") ? 0 : 0.8);
  if (on("floor")) drawFloor();
  if (on("sticks")) for (const [a, b] of data.bones) camera.line(pose[a], pose[b], "#76869e", 2);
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
  Object.assign(camera.pen, { font: `${11 * devicePixelRatio}px sans-serif`, fillStyle: "#c5cfdd" });
  for (const [marker, name] of on("names") ? data.markers.entries() : []) {
    const [x, y, size] = camera.project(pose[marker]);
    camera.pen.fillText(name, x + 0.016 * size, y);
  }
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

function turn(across, down) {
  camera.azimuth -= across;
  camera.elevation = clamp(camera.elevation + down, -0.3, 1.5);
}

const zoom = (by) => (camera.zoom = clamp(camera.zoom * Math.exp(by), 0.2, 6));
const keys = {
  " ": () => (playing = !playing),
  ",": () => seek(frame - 1),
  ".": () => seek(frame + 1),
  "+": () => zoom(0.15),
  "-": () => zoom(-0.15),
  ArrowLeft: () => turn(-0.1, 0),
  ArrowRight: () => turn(0.1, 0),
  ArrowUp: () => turn(0, -0.1),
  ArrowDown: () => turn(0, 0.1),
};

byId("play").onclick = keys[" "];
byId("scrub").oninput = (event) => seek(event.target.value);
byId("stage").onpointerdown = (event) => event.target.setPointerCapture(event.pointerId);
byId("stage").onpointermove = (event) => event.buttons && turn(event.movementX / 150, event.movementY / 150);
byId("stage").onwheel = (event) => (event.preventDefault(), zoom(-event.deltaY / 600));
document.onkeydown = (event) => {
  const controlsOwn = event.target.matches("input, button, select") && /^( |Arrow.*)$/.test(event.key);
  if (!(event.key in keys) || controlsOwn || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
};
for (const name of ["click", "input", "keydown", "pointermove", "wheel", "resize"]) {
  addEventListener(name, () => (stale = true));
}

drawGaps();
animate((seconds) => {
  if (playing) frame = (frame + seconds * clip.rate * byId("speed").value) % Math.max(clip.last, 1e-9);
  if (playing || stale) draw();
  stale = false;
  return true;
});
