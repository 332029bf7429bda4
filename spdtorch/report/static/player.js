// Decoding clips, and a camera that draws them. Clips have z up and a body one unit tall.
"use strict";

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const data = JSON.parse(byId("data").textContent);

class Clip {
  constructor({ count, body, rate, low, step, packed }) {
    const text = atob(packed);
    const word = (i) => text.charCodeAt(2 * i) + 256 * text.charCodeAt(2 * i + 1);
    this.values = new Float32Array(text.length / 2).map((_, i) => low[i % 3] + step * word(i));
    Object.assign(this, { count, body, rate });
    this.last = this.values.length / (3 * count) - 1;
    this.home = mean([0, 0.25, 0.5, 0.75, 1].map((share) => this.centre(this.pose(share * this.last))));
  }

  centre(pose) {
    return mean(this.body.map((marker) => pose[marker]));
  }

  // The points at a frame, which may be fractional.
  pose(frame) {
    const before = Math.floor(frame);
    const [from, to] = [before, Math.min(before + 1, this.last)].map((f) => 3 * this.count * f);
    const at = (i) => this.values[from + i] + (frame - before) * (this.values[to + i] - this.values[from + i]);
    return Array.from({ length: this.count }, (_, i) => [at(3 * i), at(3 * i + 1), at(3 * i + 2)]);
  }
}

function mean(points) {
  return [0, 1, 2].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
}

class Camera {
  azimuth = -0.6;
  elevation = 0.12;
  zoom = 1;
  // Once the view has been zoomed or panned by hand, the body's centre stays at this place, in canvas sizes.
  pin = null;

  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
  }

  // Clears the canvas. The camera stays still until the body is `slack` from the middle, and then follows.
  // A narrow canvas allows less slack, so that the body can be large and still in view.
  aim(clip, pose, slack) {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
    this.pen.clearRect(0, 0, width, height);
    this.unit = Math.min(0.72 * height, 0.9 * width);
    this.slack = clamp(width / this.unit / 2 - 0.6, 0, slack);
    this.follow(clip, pose);
    this.shift = [0, 0];
    const [x, y] = this.project(clip.centre(pose));
    this.centre = this.pin ?? [x / width, y / height];
    if (this.pin) this.shift = [this.pin[0] * width - x, this.pin[1] * height - y];
  }

  follow(clip, pose) {
    const [x, y, z] = clip.centre(pose);
    const away = [clip.home[0] - x, clip.home[1] - y];
    const share = Math.min(1, this.slack / (Math.hypot(...away) || 1));
    this.target = [x + share * away[0], y + share * away[1], clamp(0.5, z - 0.25, z + 0.25)];
  }

  // Zooms out, if need be, until the whole body is in view in every frame.
  fit(clip, slack) {
    Object.assign(this, { zoom: 1, pin: null });
    this.aim(clip, clip.pose(0), slack);
    let reach = 0;
    for (let frame = 0; frame <= clip.last; frame++) {
      const pose = clip.pose(frame);
      this.follow(clip, pose);
      for (const marker of clip.body) {
        const [x, y] = this.project(pose[marker]);
        reach = Math.max(reach, Math.abs((2 * x) / this.canvas.width - 1), Math.abs((2 * y) / this.canvas.height - 1));
      }
    }
    this.zoom = Math.min(1, 0.94 / reach);
  }

  // Returns a point's place on the canvas and its magnification, which is larger when it is nearer.
  project(point) {
    const [x, y, z] = point.map((value, axis) => value - this.target[axis]);
    const toward = x * Math.cos(this.azimuth) + y * Math.sin(this.azimuth);
    const right = y * Math.cos(this.azimuth) - x * Math.sin(this.azimuth);
    const up = z * Math.cos(this.elevation) - toward * Math.sin(this.elevation);
    const near = 6 / Math.max(1, 6 - toward * Math.cos(this.elevation) - z * Math.sin(this.elevation));
    const size = near * this.unit * this.zoom;
    return [this.canvas.width / 2 + this.shift[0] + right * size, this.canvas.height / 2 + this.shift[1] - up * size, size];
  }

  dot(point, colour, radius = 0.0105) {
    const [x, y, size] = this.project(point);
    this.pen.fillStyle = colour;
    this.pen.beginPath();
    this.pen.arc(x, y, radius * size, 0, 2 * Math.PI);
    this.pen.fill();
  }

  line(from, to, colour, width) {
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width * devicePixelRatio, lineCap: "round" });
    this.pen.beginPath();
    for (const point of [from, to]) this.pen.lineTo(...this.project(point));
    this.pen.stroke();
  }
}

// Calls step(seconds since the last call) at each repaint, until it returns false. A hidden tab gets no
// repaints, so the step is capped: the clip waits, and is not skipped.
function animate(step) {
  let before;
  requestAnimationFrame(function tick(now) {
    const seconds = Math.min((now - (before ?? now)) / 1000, 0.1);
    before = now;
    if (step(seconds)) requestAnimationFrame(tick);
  });
}
