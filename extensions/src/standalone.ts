/** The script inside HTML outputs and exported pages: it swaps each static fallback for a viewer. */

import { Viewer } from "./viewer";

async function upgrade(script: Element): Promise<void> {
  const fallback = script.parentElement!;
  script.remove();
  const bytes = Uint8Array.from(atob(script.textContent!), (c) => c.charCodeAt(0));
  const payload = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const full = document.body.hasAttribute("data-tensor-workbench-page");
  if (full) {
    document.documentElement.style.colorScheme = "light dark";
    fallback.style.height = "100vh";
  }
  fallback.replaceChildren(new Viewer(payload, { full }).node);
}

document.querySelectorAll('script[type="application/x-tensor-workbench"]').forEach(upgrade);
