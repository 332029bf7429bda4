"use strict";

const SHORTCUTS = "1234567890abcdefghijklmnopqrstuvwxyz";
const camera = new Camera(byId("stage"));
const choices = [...byId("choices").children];
const store = `spdtorch-study-${data.study}`;
let timer;
let state = restore() ?? newParticipant();

function shuffled(items) {
  const draws = crypto.getRandomValues(new Uint32Array(items.length));
  return [...items.keys()].sort((a, b) => draws[a] - draws[b]).map((i) => items[i]);
}

function newParticipant() {
  let trial = 0;
  const blocks = data.blocks.map((size) => Array.from({ length: size }, () => trial++));
  const digits = [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => (byte % 36).toString(36));
  // `ended` is when the current clip ended, so that a reload gives neither a second look nor more time.
  return { participant: `p${digits.join("")}`, blocks: shuffled(blocks).map(shuffled), answers: [], views: 0, ended: null };
}

function restore() {
  try {
    return JSON.parse(localStorage.getItem(store));
  } catch {
    return null;
  }
}

function remember() {
  try {
    localStorage.setItem(store, JSON.stringify(state));
  } catch {
    byId("forgetful").hidden = false;
  }
}

const currentTrial = () => state.blocks.flat()[state.answers.length];

function show(screen) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  byId("progress").value = state.answers.length;
  byId(screen).querySelector(".primary")?.focus();
}

function prompt(text, open) {
  byId("prompt").textContent = text;
  for (const button of choices) button.disabled = !open;
}

function play() {
  const clip = new Clip(data.clips[currentTrial()]);
  state.views += 1;
  remember();
  show("trial");
  prompt(`Clip ${state.answers.length + 1} of ${data.clips.length}`, false);
  let frame = -0.4 * clip.rate; // a blank moment parts one clip from the next
  animate((seconds) => {
    frame += seconds * clip.rate;
    const pose = clip.pose(clamp(frame, 0, clip.last));
    camera.aim(clip, pose, 0.7);
    if (frame > clip.last) {
      state.ended = Date.now();
      remember();
      ask();
    } else if (frame >= 0) for (const point of pose) camera.dot(point, "#fff");
    return frame <= clip.last;
  });
}

function ask() {
  show("trial");
  prompt("Which did you see?", true);
  byId("prompt").focus();
  if (data.deadline === null) return;
  const allowed = 1000 * data.deadline;
  const left = Math.max(0, state.ended + allowed - Date.now());
  byId("clock").animate({ width: [`${(100 * left) / allowed}%`, "0%"] }, left);
  timer = setTimeout(answer, left, null);
}

function answer(choice) {
  clearTimeout(timer);
  for (const animation of byId("clock").getAnimations()) animation.cancel();
  const milliseconds = Date.now() - state.ended;
  if (data.deadline !== null && milliseconds > 1000 * data.deadline) choice = null;
  state.answers.push({ trial: currentTrial(), choice, milliseconds, views: state.views });
  Object.assign(state, { views: 0, ended: null });
  remember();
  prompt("", false);
  const finished = state.blocks.findIndex((block) => block[0] === currentTrial());
  // After a missed answer the page waits, in case the participant has been called away.
  if (currentTrial() === undefined) show("end");
  else if (finished > 0) pause(`Block ${finished} of ${state.blocks.length} is done. Rest if you like.`);
  else if (choice === null) pause("Time ran out for that clip.");
  else play();
}

function pause(reason) {
  byId("reason").textContent = reason;
  show("pause");
}

function save() {
  const { participant, answers } = state;
  const text = JSON.stringify({ format: data.format, study: data.study, participant, answers }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: `response-${participant}.json` }).click();
  byId("next").hidden = false;
}

byId("start").onclick = byId("resume").onclick = play;
byId("save").onclick = save;
byId("next").onclick = () => {
  if (!confirm("Is the response file saved? This clears the answers from the page.")) return;
  state = newParticipant();
  remember();
  byId("next").hidden = true;
  show("welcome");
};
choices.forEach((button, choice) => {
  button.onclick = () => answer(choice);
  button.querySelector("kbd").textContent = SHORTCUTS[choice] ?? "";
});
document.onkeydown = (event) => {
  if (event.repeat && event.key !== "Tab") return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || event.key.length !== 1) return;
  // The top row counts as digits on every layout, French too.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  choices[SHORTCUTS.indexOf(key)]?.click();
};
// The same study open in a second tab must not overwrite newer answers with its own.
onstorage = (event) => event.key === store && location.reload();

remember();
if (currentTrial() === undefined) show("end");
else if (state.ended !== null) ask();
else if (state.views || state.answers.length) pause("Welcome back. Your answers so far are kept.");
else show("welcome");
