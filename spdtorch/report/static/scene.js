// What all pages but a study add to the player: a floor, a stick figure, and turning, zooming and panning by hand.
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

// Moves the body by shares of the canvas, but never so far that it leaves the view.
function pan(camera, across, down) {
  if (!camera.centre) return; // nothing has been drawn yet
  const { width, height } = camera.canvas;
  const reach = 0.45 * camera.zoom * camera.unit; // from the body's centre to its head
  const [x, y] = camera.pin ?? camera.centre;
  const [wide, high] = [reach / 2 / width, reach / height];
  camera.pin = [clamp(x + across, 0.5 - Math.max(0.45, wide), 0.5 + Math.max(0.45, wide)), clamp(y + down, 0.3 - high, 0.7 + high)];
}

// Zooms about a place on the canvas, in shares of its sides, or else about the body.
function zoom(camera, factor, about) {
  const [before, centre] = [camera.zoom, camera.pin ?? camera.centre ?? [0, 0]];
  camera.zoom = clamp(before * factor, 0.2, 6);
  pan(camera, ...centre.map((at, axis) => (at - (about ?? centre)[axis]) * (camera.zoom / before - 1)));
}

function resetView(camera) {
  Object.assign(camera, { zoom: 1, pin: null });
}

function placeOf(canvas, { x, y }) {
  const box = canvas.getBoundingClientRect();
  return [(x - box.x) / box.width, (y - box.y) / box.height];
}

// A drag turns the cameras, or with Shift or another button pans them. Two fingers pan, and pinch to zoom.
function followGestures(canvas, cameras) {
  const pointers = new Map();
  const gap = ([a, b]) => (b && Math.hypot(a.x - b.x, a.y - b.y)) || 1;
  const middle = ([a, b = a]) => placeOf(canvas, { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  canvas.onpointerdown = (event) => {
    pointers.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    const [last, before] = [pointers.get(event.pointerId), [...pointers.values()]];
    if (!last) return;
    const after = [...pointers.set(event.pointerId, event).values()];
    const [from, to] = [middle(before), middle(after)];
    for (const camera of cameras) {
      if (pointers.size > 1 || event.shiftKey || event.buttons > 1) {
        zoom(camera, gap(after) / gap(before), from);
        pan(camera, to[0] - from[0], to[1] - from[1]);
      } else turn(camera, (event.x - last.x) / 150, (event.y - last.y) / 150);
    }
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.ondblclick = () => cameras.forEach(resetView);
}

// For a page that is about one camera: its gestures, the wheel and its keys, and the page's own `keys`.
function steer(camera, keys) {
  const { canvas } = camera;
  const arrow = (across, down) => (event) => (event.shiftKey ? pan(camera, across / 20, down / 20) : turn(camera, across / 10, down / 10));
  const actions = {
    "+": () => zoom(camera, 1.15),
    "=": () => zoom(camera, 1.15),
    "-": () => zoom(camera, 1 / 1.15),
    0: () => resetView(camera),
    ArrowLeft: arrow(-1, 0),
    ArrowRight: arrow(1, 0),
    ArrowUp: arrow(0, -1),
    ArrowDown: arrow(0, 1),
    ...keys,
  };
  followGestures(canvas, [camera]);
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoom(camera, Math.exp(-event.deltaY / 600), placeOf(canvas, event));
  };
  // A control keeps Space and the arrows for itself only if it was reached by Tab.
  let tabbing = false;
  addEventListener("pointerdown", () => (tabbing = false));
  document.onkeydown = (event) => {
    tabbing ||= event.key === "Tab";
    const contested = event.target.matches("input, button, select") && /^( |Arrow.*)$/.test(event.key);
    if (!(event.key in actions) || (contested && tabbing) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (contested) event.target.blur(); // or Firefox would press it when Space is let go
    actions[event.key](event);
  };
}

// Calls draw() at each repaint at which advance(seconds) returns true, or the user has done something.
function keepDrawn(advance, draw) {
  let stale = true;
  for (const name of ["click", "dblclick", "input", "keydown", "pointerdown", "pointermove", "wheel", "resize"]) {
    addEventListener(name, () => (stale = true));
  }
  animate((seconds) => {
    if (advance(seconds) || stale) draw();
    stale = false;
    return true;
  });
}
