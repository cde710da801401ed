"use strict";

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const links = [...document.querySelectorAll("tbody a")];
  const move = (by) => links[Math.max(links.indexOf(document.activeElement) + by, 0)]?.focus();
  const action = {
    arrowdown: () => move(1),
    arrowup: () => move(-1),
    f: () => document.getElementById("wanted").select(),
    n: () => document.getElementById("next").click(),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});
