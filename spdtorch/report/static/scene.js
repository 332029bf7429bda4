// What the viewer and the report add to the player: a floor, a stick figure, and turning and zooming by hand.
"use strict";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const prefersStill = matchMedia("(prefers-reduced-motion: reduce)").matches;

function drawFloor(camera) {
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

function drawBones(camera, pose, bones) {
  for (const [a, b] of bones) camera.line(pose[a], pose[b], "#76869e", 2);
}

function turn(camera, across, down) {
  camera.azimuth -= across;
  camera.elevation = clamp(camera.elevation + down, -0.3, 1.5);
}

function zoom(camera, factor) {
  camera.zoom = clamp(camera.zoom * factor, 0.2, 6);
}

// One pointer dragged on the canvas turns the cameras, and two pinch to zoom them.
function followGestures(canvas, cameras) {
  const pointers = new Map();
  const gap = ([a, b]) => Math.hypot(a.x - b.x, a.y - b.y) || 1;
  canvas.onpointerdown = (event) => {
    pointers.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    const [last, before] = [pointers.get(event.pointerId), [...pointers.values()]];
    if (!last) return;
    pointers.set(event.pointerId, event);
    for (const camera of cameras) {
      if (pointers.size === 1) turn(camera, (event.x - last.x) / 150, (event.y - last.y) / 150);
      else zoom(camera, gap([...pointers.values()]) / gap(before));
    }
  };
}
