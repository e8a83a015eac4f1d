// Keeps a live page fresh, remembers the theme, and gives "/" to the search box. Every page works without it.
"use strict";

const REFRESH_MS = 2000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/**
 * Replaces the content, and keeps the keyboard on the link that it was on.
 * @param {HTMLElement} main
 * @param {HTMLElement} fresh
 */
function swap(main, fresh) {
  // By its address, since links come and go. Of several with one address, by its place among those.
  const address = document.activeElement?.getAttribute("href");
  const alike = () => [...main.querySelectorAll("a")].filter((link) => link.getAttribute("href") === address);
  const place = alike().findIndex((link) => link === document.activeElement);
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  main.replaceChildren(...fresh.childNodes);
  if (place >= 0) (alike()[place] ?? alike().pop() ?? main).focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} main
 * @param {HTMLElement} connection
 * @returns {Promise<void>}
 */
async function refresh(main, connection) {
  if (!main.hasAttribute("data-live") || document.hidden) return;
  const selection = getSelection();
  if (selection && !selection.isCollapsed && selection.containsNode(main, true)) {
    connection.textContent = "Updates are paused while text is selected.";
    return;
  }
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("main");
    if (!fresh) throw new Error(answer.statusText);
    if (fresh.innerHTML !== main.innerHTML) swap(main, fresh);
    document.title = page.title;
    connection.textContent = "";
  } catch {
    connection.textContent = "The dashboard does not answer, so what is shown here is out of date. Trying again…";
  }
}

addEventListener("DOMContentLoaded", async () => {
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || (event.target instanceof Element && event.target.matches("input, textarea"))) return;
    event.preventDefault();
    const search = document.getElementById("search");
    if (search instanceof HTMLInputElement) {
      search.focus();
      search.select();
    }
  });
  const [main, connection] = [document.querySelector("main"), document.getElementById("connection")];
  while (main && connection) {
    await new Promise((resume) => setTimeout(resume, REFRESH_MS));
    await refresh(main, connection);
  }
});
