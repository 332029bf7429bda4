// One take at a time: a lane for each label, a list of the events, and the body at the chosen moment.
"use strict";

const [LANE, AXIS] = [38, 22]; // heights, in CSS pixels
const camera = new Camera(byId("stage"));
const lanes = byId("lanes");
let take, clip, time, left; // `left` is the time at the lanes' left edge
let playing = false;

const shownSeconds = () => Math.min(Number(byId("span").value), take.end - take.first);

function clock(seconds, digits) {
  const whole = seconds.toFixed(digits);
  return take.end < 100 ? `${whole} s` : `${Math.floor(whole / 60)}:${(whole % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0")}`;
}

function listEvents() {
  const found = take.found.map(([start, end, lane, share, hit]) => [start, end, lane, share.toFixed(2), hit ? "hit" : "false alarm"]);
  const missed = take.scored ? take.true.filter((event) => !event[3]).map(([start, end, lane]) => [start, end, lane, "", "missed"]) : [];
  const rows = [...found, ...missed].sort((a, b) => a[0] - b[0]).map(([start, end, lane, share, verdict]) => {
    const row = Object.assign(document.createElement("tr"), { onclick: () => watch(start), className: take.scored && verdict !== "hit" ? "wrong" : "" });
    row.insertCell().append(Object.assign(document.createElement("button"), { textContent: clock(start, 1) }));
    for (const text of [clock(end, 1), data.lanes[lane], share, take.scored ? verdict : ""]) row.insertCell().textContent = text;
    return row;
  });
  byId("events").replaceChildren(...rows);
  byId("list").hidden = !rows.length;
}

function show(index) {
  take = data.takes[index];
  clip = take.clip && new Clip(take.clip);
  [time, left] = [take.first, take.first];
  resetView(camera);
  byId("stage").hidden = !clip;
  byId("unplayed").hidden = Boolean(clip);
  byId("truth").hidden = !take.true.length;
  Object.assign(byId("scrub"), { min: take.first, max: take.end });
  listEvents();
  const marks = byId("gaps").getContext("2d");
  const scale = marks.canvas.width / (take.end - take.first);
  marks.clearRect(0, 0, marks.canvas.width, 1);
  marks.fillStyle = colour("torso");
  for (const [start, end] of take.found) marks.fillRect(scale * (start - take.first), 0, Math.max(2, scale * (end - start) - 2), 1);
}

function watch(start) {
  [time, playing] = [clamp(start, take.first, take.end), !prefersStill];
  (clip ? byId("stage") : lanes).scrollIntoView({ block: "nearest" });
}

// The frame that is shown at `time`, which may be fractional. Nothing is invented across a long gap.
function frameNow() {
  const frame = Math.max(0, take.times.findLastIndex((at) => at <= time));
  const [from, to] = [take.times[frame], take.times[frame + 1]];
  return frame + ((to - from) * clip.rate < 1.5 ? clamp((time - from) / (to - from), 0, 1) : 0);
}

function drawBody() {
  const pose = clip.pose(frameNow());
  camera.aim(clip, pose, 0);
  drawFloor(camera);
  drawBones(camera, pose, take.bones);
  for (const point of pose) camera.dot(point, "#fff");
  const event = take.found.find(([start, end]) => start <= time && time < end);
  Object.assign(camera.pen, { font: `600 ${16 * devicePixelRatio}px sans-serif`, fillStyle: colour("torso") });
  if (event) camera.pen.fillText(data.lanes[event[2]], 12 * devicePixelRatio, 26 * devicePixelRatio);
}

function drawLanes() {
  const [width, height, seconds] = [lanes.clientWidth, LANE * data.lanes.length + AXIS, shownSeconds()];
  // The view turns like a page, so that what was just clicked stays where it is.
  if (time < left || time > left + seconds) left = time - seconds / 8;
  left = clamp(left, take.first, take.end - seconds);
  Object.assign(lanes, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  lanes.style.height = `${height}px`;
  const pen = lanes.getContext("2d");
  const x = (at) => ((at - left) / seconds) * width;
  const box = (style, ...place) => Object.assign(pen, { fillStyle: style }).fillRect(...place);
  const write = (style, ...text) => Object.assign(pen, { fillStyle: style, font: "12px sans-serif" }).fillText(...text);
  const [rule, soft, ink, accent, found, truth] = ["rule", "soft", "ink", "accent", "torso", "axis0"].map(colour);
  pen.scale(devicePixelRatio, devicePixelRatio);

  const tick = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600].find((step) => (step / seconds) * width >= 56) ?? seconds;
  for (let at = Math.ceil(left / tick) * tick; x(at) < width - 30; at += tick) {
    box(rule, x(at), 0, 1, height);
    write(soft, clock(at, tick < 1 ? 1 : 0), x(at) + 4, height - 6);
  }
  for (const [lane, curve] of Object.entries(take.curves)) {
    const cell = (across) => Math.floor((left - take.first + (across / width) * seconds) / data.step);
    for (let across = 0; across < width; across++) {
      const percent = Math.max(0, ...curve.slice(cell(across), Math.max(cell(across + 1), cell(across) + 1)));
      if (percent) box(accent, across, LANE * lane + LANE - 11, 1, (-percent / 100) * (LANE - 14));
    }
  }
  for (const [events, style, up] of [[take.found, found, 10], [take.true, truth, 5]]) {
    for (const [start, end, lane] of events) box(style, x(start), LANE * lane + LANE - up, Math.max(1, x(end) - x(start) - 1), 4);
  }
  data.lanes.forEach((label, lane) => {
    box(rule, 0, LANE * lane + LANE, width, 1);
    write(ink, label, 6, LANE * lane + 15);
  });
  box(ink, x(time) - 1, 0, 2, height - AXIS);
}

function draw() {
  if (clip) drawBody();
  drawLanes();
  byId("scrub").value = time;
  byId("time").value = clock(time, 1);
  byId("play").textContent = playing ? "Pause" : "Play";
}

function advance(seconds) {
  if (playing) time = time + seconds > take.end ? take.first : time + seconds;
  return playing;
}

function seek(to) {
  [time, playing] = [clamp(to, take.first, take.end), false];
}

byId("take").oninput = (event) => show(event.target.selectedIndex);
byId("play").onclick = () => (playing = !playing);
byId("scrub").oninput = (event) => seek(Number(event.target.value));
lanes.onclick = lanes.onpointermove = (event) => {
  if (event.type === "click" || (event.buttons && event.pointerType === "mouse")) seek(left + placeOf(lanes, event)[0] * shownSeconds());
};
steer(camera, {
  " ": byId("play").onclick,
  ",": () => seek(take.found.findLast(([start]) => start < time)?.[0] ?? take.first),
  ".": () => seek(take.found.find(([start]) => start > time)?.[0] ?? time),
});
show(byId("take").selectedIndex);
keepDrawn(advance, draw);
