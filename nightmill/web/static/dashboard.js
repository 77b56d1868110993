// Sends forms and buttons to the API, and keeps the part marked data-live up to date.
"use strict";

async function post(button, url, body) {
  const problem = document.getElementById("problem");
  problem.hidden = button.disabled = true;
  try {
    const response = await fetch(url, { method: button.dataset.method ?? "POST", body });
    const answer = response.status === 204 ? {} : await response.json();
    if (response.ok) return answer;
    problem.textContent = answer.error;
  } catch {
    problem.textContent = "The server did not answer, or the upload was too large.";
  }
  problem.hidden = button.disabled = false;
}

document.addEventListener("click", async ({ target }) => {
  const { post: url, ask, then } = target.dataset;
  const answer = url && (!ask || confirm(ask)) && (await post(target, url));
  if (answer && then) location.assign(then === "job" ? `/jobs/${answer.id}` : "/");
  else if (answer) location.reload();
});

document.getElementById("submission")?.addEventListener("submit", async (event) => {
  if (event.submitter?.hasAttribute("formaction")) return;
  event.preventDefault();
  const job = await post(event.submitter, "/api/jobs", new FormData(event.target));
  if (job) location.assign(`/jobs/${job.id}`);
});

// A page that Back restores from memory may be stale, or from before logging out.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

async function refresh(last) {
  const live = document.querySelector("[data-live]");
  if (!live) return;
  const response = document.hidden ? null : await fetch(location.href).catch(() => null);
  const text = response?.ok ? await response.text() : last;
  if (text !== last) {
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("[data-live]");
    if (!fresh) return location.reload();
    live.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    live.replaceWith(fresh);
    document.dispatchEvent(new Event("refreshed"));
  }
  setTimeout(refresh, 1500, text);
}

setTimeout(refresh, 1000);
