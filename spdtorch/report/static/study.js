"use strict";

const SHORTCUTS = shortcutsFor(data.labels);
const SLACK = 0.7;
const camera = new Camera(byId("stage"));
const choices = [...byId("choices").children];
// Each participant's answers are stored apart, so that nobody's replace another's.
const store = `spdtorch-study-${data.study}-`;
let timer;
let state = null; // that of the participant who is using this tab

// Returns a key for each label, while they last, such that no key can be taken for another label.
function shortcutsFor(labels) {
  const names = labels.map((label) => label.normalize("NFKD").toLowerCase());
  if (names.every((name) => /^[0-9a-z]$/.test(name)) && new Set(names).size === names.length) return names;
  const digits = names.some((name) => /\d/.test(name)) ? "" : "1234567890";
  return [...digits, ...[..."abcdefghijklmnopqrstuvwxyz"].filter((letter) => !names.some((name) => name[0] === letter))];
}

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

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("forgetful").hidden = false;
  }
}

// Returns the states that this browser holds, the latest first.
function stored() {
  const read = (storage) => Object.keys(storage).filter((key) => key.startsWith(store)).map((key) => JSON.parse(storage.getItem(key)));
  return (withStorage(read) ?? []).sort((a, b) => b.seen - a.seen);
}

// Only the tab in use writes, and any other with the same participant then lets go. So no answer is overwritten.
function remember() {
  Object.assign(state, { seen: Date.now(), stamp: Math.random() }); // a write that changes nothing alerts no other tab
  withStorage((storage) => storage.setItem(store + state.participant, JSON.stringify(state)));
}

const currentTrial = () => state.blocks.flat()[state.answers.length];

function show(screen) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  byId("progress").value = state?.answers.length ?? 0;
  scrollTo(0, 0);
  byId(screen).querySelector(".primary")?.focus({ preventScroll: true });
}

function offerChoices(open) {
  byId("question").hidden = !open;
  for (const button of choices) button.disabled = !open;
}

// Lays the trial over exactly what is visible, even if the page was scrolled or magnified. Returns that size.
function fillScreen() {
  const { offsetLeft: left, offsetTop: top, width, height } = visualViewport;
  for (const [name, value] of Object.entries({ left, top, width, height })) byId("trial").style[name] = `${value}px`;
  return { width: Math.round(width), height: Math.round(height) };
}

function play() {
  const [clip, watcher] = [new Clip(data.clips[currentTrial()]), state];
  state.views += 1;
  remember();
  show("trial");
  offerChoices(false);
  byId("count").textContent = `Clip ${state.answers.length + 1} of ${data.clips.length}`;
  let frame = -0.4 * clip.rate; // a blank moment parts one clip from the next
  let fitted = {};
  animate((seconds) => {
    if (state !== watcher) return false;
    const size = fillScreen();
    if (size.width !== fitted.width || size.height !== fitted.height) camera.fit(clip, SLACK);
    fitted = size;
    frame += seconds * clip.rate;
    const pose = clip.pose(clamp(frame, 0, clip.last));
    camera.aim(clip, pose, SLACK);
    if (frame > clip.last) {
      Object.assign(state, { ended: Date.now(), size });
      remember();
      ask();
    } else if (frame >= 0) for (const point of pose) camera.dot(point, "#fff");
    return frame <= clip.last;
  });
}

function ask() {
  show("trial");
  fillScreen();
  offerChoices(true);
  byId("prompt").focus();
  if (data.deadline === null) return;
  const allowed = 1000 * data.deadline;
  const left = Math.max(0, state.ended + allowed - Date.now());
  byId("clock").animate({ width: [`${(100 * left) / allowed}%`, "0%"] }, left);
  timer = setTimeout(answer, left, null);
}

function stopAsking() {
  clearTimeout(timer);
  for (const animation of byId("clock").getAnimations()) animation.cancel();
  offerChoices(false);
}

function answer(choice) {
  stopAsking();
  const milliseconds = Date.now() - state.ended;
  if (data.deadline !== null && milliseconds > 1000 * data.deadline) choice = null;
  state.answers.push({ trial: currentTrial(), choice, milliseconds, views: state.views, ...state.size });
  Object.assign(state, { views: 0, ended: null });
  remember();
  const finished = state.blocks.findIndex((block) => block[0] === currentTrial());
  // After a missed answer the page waits, in case the participant has been called away.
  const missed = choice === null ? "Time ran out for that clip. " : "";
  if (currentTrial() === undefined) finish();
  else if (finished > 0) pause(`${missed}Block ${finished} of ${state.blocks.length} is done. Rest if you like.`);
  else if (missed) pause(missed);
  else play();
}

function pause(reason) {
  byId("reason").textContent = reason;
  show("pause");
}

function finish() {
  const replayed = state.answers.filter((answer) => answer.views > 1).length;
  byId("missed").hidden = state.answers.at(-1).choice !== null;
  byId("replayed").hidden = !replayed;
  byId("replayed").textContent =
    `${replayed} ${replayed === 1 ? "clip was" : "clips were"} played again after the page was reloaded. The file says which.`;
  byId("saved").hidden = byId("next").hidden = true;
  show("end");
}

function save() {
  const { participant, answers } = state;
  const text = JSON.stringify({ format: data.format, study: data.study, participant, answers }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  const download = (byId("file").textContent = `response-${participant}.json`);
  Object.assign(document.createElement("a"), { href, download }).click();
  byId("saved").hidden = byId("next").hidden = false;
}

function resume(participant) {
  state = stored().find((one) => one.participant === participant);
  if (!state) return greet();
  remember();
  if (currentTrial() === undefined) finish();
  else if (state.ended !== null) ask();
  else play();
}

// Whoever opens the page may not be the one who left it, so it asks.
function greet() {
  stopAsking();
  const earlier = stored();
  state = earlier.find((one) => one.answers.length === data.clips.length) ?? null;
  if (state) return finish();
  const buttons = earlier.map(({ participant, answers, seen }, place) => {
    const when = new Date(seen).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const textContent = `Continue: ${answers.length} of ${data.clips.length} answered, ${when}`;
    const onclick = () => resume(participant);
    return Object.assign(document.createElement("button"), { textContent, onclick, className: place ? "" : "primary" });
  });
  byId("earlier").replaceChildren(...buttons);
  show(earlier.length ? "return" : "welcome");
}

byId("start").onclick = () => {
  state = newParticipant();
  play();
};
byId("anew").onclick = () => show("welcome");
byId("resume").onclick = play;
byId("save").onclick = save;
byId("next").onclick = () => {
  if (!confirm("Is the response file saved? This clears the answers from the page.")) return;
  withStorage((storage) => storage.removeItem(store + state.participant));
  state = null;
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
visualViewport.onresize = visualViewport.onscroll = fillScreen;
onstorage = (event) => event.key?.startsWith(store + (state?.participant ?? "")) && greet();

greet();
