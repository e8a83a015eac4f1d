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
 * What tells a link or a control from others, on a page where they come and go.
 * @param {Element | null} element
 */
function identity(element) {
  return [element?.tagName, ...["href", "name", "value"].map((name) => element?.getAttribute(name))].join();
}

/**
 * Replaces the content, and keeps the keyboard where it was.
 * @param {HTMLElement} main
 * @param {HTMLElement} fresh
 */
function swap(main, fresh) {
  const focused = identity(document.activeElement);
  const alike = () => [...main.querySelectorAll("*")].filter((element) => identity(element) === focused);
  const place = alike().findIndex((element) => element === document.activeElement);
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  main.replaceChildren(...fresh.childNodes);
  const next = alike()[place] ?? alike().pop() ?? main;
  if (place >= 0 && next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/**
 * Why the content must stay as it is, if it must.
 * @param {HTMLElement} main
 */
function whyPaused(main) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && selection.containsNode(main, true)) return "text is selected";
  const fields = [...main.querySelectorAll("input"), ...main.querySelectorAll("textarea")];
  return fields.some((field) => field.value !== field.defaultValue) ? "a form is filled in" : "";
}

/**
 * @param {HTMLElement} main
 * @param {HTMLElement} connection
 * @returns {Promise<void>}
 */
async function refresh(main, connection) {
  if (!main.hasAttribute("data-live") || document.hidden) return;
  if (whyPaused(main)) {
    connection.textContent = `Updates are paused while ${whyPaused(main)}.`;
    return;
  }
  try {
    // Without the login that the address may have, which `fetch` refuses.
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("main");
    if (!fresh) throw new Error(answer.statusText);
    if (fresh.innerHTML !== main.innerHTML && !whyPaused(main)) swap(main, fresh);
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
