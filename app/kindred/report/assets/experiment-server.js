// It polls. A stream would hold one of the six connections that a browser gives all tabs together.
const PAGE = 50;
const STALE_MS = 8000;
const DOUBLE_CLICK_MS = 600;
// Each has a button of its own, so a second click cannot undo the first.
const ACTIONS = {run: ["new", "interrupted", "failed"], interrupt: ["running"], clone: null};
const FILES = {
  "results.csv": ["CSV", "results.csv"],
  results: ["JSON", "results.json"],
  report: ["Report", "report.html"],
  definition: ["Definition", "definition.json"],
};
const busy = new Set();
let offset = 0;
// The chosen experiment's record, and when its progress last changed.
let chosen = null;
let advancedAt = 0;

const chosenId = () => location.hash.slice(1);
const capital = (word) => word[0].toUpperCase() + word.slice(1);
const button = (text, data, enabled) => html("button", {...data, "aria-disabled": !enabled}, text);

function say(id, text) {
  byId(id).hidden = !text;
  Live.show(byId(id), text);
}

async function call(path, options) {
  const token = sessionStorage.getItem("token"), headers = token ? {Authorization: `Bearer ${token}`} : {};
  const reply = await fetch(`experiments${path}`, {...options, headers}).catch(() => {
    throw new Error("the server does not answer");
  });
  byId("login").hidden = reply.status !== 401;
  if (reply.ok) return reply;
  // A proxy's own errors are not JSON.
  const {detail = `the server's proxy answers ${reply.status}`} = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(detail), {status: reply.status});
}

function summaryOf({id, state, done, total, created}) {
  const when = new Date(created).toLocaleString([], {dateStyle: "short", timeStyle: "short"});
  return [
    html("div", {}, html("span", {class: state}, state), `, ${done} of ${total} iterations`),
    html("div", {class: "aside"}, `${id}, ${when}`),
  ];
}

function drawList(found) {
  const rows = found.slice(0, PAGE).map((one) => html("a",
    {href: `#${one.id}`, "data-key": one.id, "aria-current": one.id === chosenId()},
    html("b", {}, one.name), summaryOf(one)));
  const none = byId("search").value || offset
    ? "None found." : "No experiments yet. Send one with: kindred experiment submit FILE";
  Live.show(byId("list"), rows.length ? rows : aside(none));
  Live.show(byId("pages"), (offset || found.length > PAGE) && [
    button("Newer", {"data-step": -PAGE}, offset), button("Older", {"data-step": PAGE}, found.length > PAGE),
  ]);
}

function drawStatus() {
  const {id, name, state, error} = chosen, quiet = Date.now() - advancedAt;
  Live.show(byId("status"), html("div", {"data-key": id},
    html("h2", {}, name),
    html("div", {class: "actions"},
      Object.entries(ACTIONS).map(([action, states]) =>
        button(capital(action), {"data-action": action}, states?.includes(state) ?? true)),
      Object.entries(FILES).map(([path, [text]]) =>
        html("a", {href: `experiments/${id}/${path}`, "data-file": path}, text))),
    summaryOf(chosen),
    error && html("p", {class: "failed"}, error),
    state === "running" && quiet > STALE_MS && html("p", {class: "failed"},
      `No iteration has finished for ${Math.round(quiet / 1000)} s.`)));
}

async function askRecords(signal) {
  const query = new URLSearchParams({name: byId("search").value, offset, limit: PAGE + 1});
  const found = await (await call(`?${query}`, {signal})).json();
  // From now on the choice stays, whatever others submit.
  if (!chosenId() && found.length) history.replaceState(null, "", `#${found[0].id}`);
  byId("experiments").hidden = false;
  drawList(found);
  const id = chosenId();
  const reply = /^\w+$/.test(id) && await call(`/${id}`, {signal}).catch((error) => {
    if (error.status !== 404) throw error;
  });
  const record = reply && await reply.json();
  if (id !== chosenId()) return;
  if (!record) return forget(id && `No experiment has the id ${id}. It may have been deleted.`);
  if (chosen?.state !== record.state || chosen.done !== record.done) advancedAt = Date.now();
  chosen = record;
  drawStatus();
  if (!drawn || record.state !== "running") askResultsNow();
}

async function askResults(signal) {
  if (!chosen) return;
  const {id, name, done} = chosen;
  const has = drawn?.results.topologies.reduce((sum, one) => sum + one.iterations, 0);
  if (has === done && drawn.results.name === name) return;
  const data = await (await call(`/${id}/page-data`, {signal})).json();
  if (id === chosen?.id) drawResults(data);
}

function forget(message) {
  chosen = chosenTopology = null;
  drawResults(null);
  Live.show(byId("status"), message && html("section", {class: "alert"}, message));
}

// Slow results must not hold up the list and the buttons, so each is followed by itself.
const problems = {};
const follow = (what, ask, pause) => Live.follow(ask, ({error, silent, age}) => {
  const signingIn = error?.status === 401 && !sessionStorage.getItem("token");
  problems[what] = (error || silent) && !signingIn
    && `${what} from ${Live.ago(age)}: ${error?.message ?? "the server does not answer"}.`;
  const problem = problems["This page is"] || problems["The results are"];
  say("stale", problem && `Stale. ${problem}`);
}, () => pause);
const askRecordsNow = follow("This page is", askRecords, 1000);
const askResultsNow = follow("The results are", askResults, 1000);

async function act(id, action, signal) {
  const changed = await (await call(`/${id}/${action}`, {method: "POST", signal})).json();
  if (id === chosenId()) location.hash = changed.id;
}

// A plain link cannot send the token.
async function download(id, path) {
  const href = URL.createObjectURL(await (await call(`/${id}/${path}`)).blob());
  html("a", {href, download: `${id}-${FILES[path][1]}`}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

byId("status").onclick = async (event) => {
  const {action, file} = event.target.dataset, what = action ?? file;
  if (!what) return;
  event.preventDefault();
  if (event.detail > 1 || busy.has(what) || event.target.ariaDisabled === "true") return;
  busy.add(what);
  say("refusal", "");
  try {
    await (action ? act(chosen.id, action, AbortSignal.timeout(30000)) : download(chosen.id, file));
  } catch (error) {
    say("refusal", `${event.target.textContent}: ${error.message}.`);
  }
  askRecordsNow();
  setTimeout(() => busy.delete(what), DOUBLE_CLICK_MS);
};

function turnTo(position) {
  offset = position;
  byId("list").scrollTop = 0;
  askRecordsNow();
}

byId("pages").onclick = ({target}) => {
  if (target.ariaDisabled === "false") turnTo(offset + Number(target.dataset.step));
};
byId("search").oninput = () => turnTo(0);
byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("login").querySelector("input").value.trim());
  askRecordsNow();
};
addEventListener("hashchange", () => {
  forget("");
  say("refusal", "");
  if (byId("status").getBoundingClientRect().top < 0) scrollTo(0, 0);
  askRecordsNow();
});
