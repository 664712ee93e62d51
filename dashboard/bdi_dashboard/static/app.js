// Every page works without this. It adds keys, confirmations, live verification and live curves.

const one = (selector) => document.querySelector(selector);

// Once a page is on its way out, its keys and buttons do nothing, so that no run is judged twice.
let leaving = false;
addEventListener("pageshow", (event) => (leaving &&= !event.persisted));

document.addEventListener("keydown", (event) => {
  if (leaving) return;
  if (event.key === "Escape") return document.activeElement.blur();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) return one("#correct")?.click();
  // A key that is held down must not judge runs that nobody has seen.
  const busy = event.repeat || event.ctrlKey || event.metaKey || event.altKey;
  if (busy || event.target.matches("input, textarea, select")) return;
  const target = one(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input, textarea")) target.focus();
  else target.click();
  leaving ||= target.matches("a");
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (leaving || (question && !confirm(question))) event.preventDefault();
  else leaving = event.target.method === "post";
});

one("#scope")?.addEventListener("change", (event) => event.currentTarget.submit());

let edits = 0;
one("#review textarea")?.addEventListener("input", () => {
  const edit = ++edits;
  setTimeout(async () => {
    if (edit !== edits) return;
    const body = new URLSearchParams(new FormData(one("#review")));
    const response = await fetch("/review/verify", { method: "POST", body }).catch(() => null);
    const html = response?.ok && (await response.text());
    if (edit !== edits) return;
    if (html) one("#verdict").innerHTML = html;
    else one("#verdict").textContent = "The plan could not be checked.";
  }, 200);
});

async function follow() {
  const response = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (response?.ok) {
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#live");
    if (fresh.innerHTML !== one("#live").innerHTML) one("#live").replaceWith(fresh);
  }
  setTimeout(follow, 2000);
}
if (one("#live")) setTimeout(follow, 2000);
