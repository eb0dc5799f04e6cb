// Serves the notebooks' frames, which can reach nothing themselves: it hands them chart libraries and newer versions.

(() => {
  const here = document.currentScript.src;
  const libraries = new Map();

  async function load(name) {
    const packed = document.querySelector(`script[data-library="${name}"]`);
    if (packed) {
      const bytes = Uint8Array.from(atob(packed.text), (character) => character.charCodeAt(0));
      return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
    }
    const response = await fetch(new URL(`${name}.js`, here));
    if (!response.ok) throw new Error(response.statusText);
    return response.text();
  }

  async function watch(frame, version) {
    for (let pause = 1000; frame.isConnected; ) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (document.hidden) continue;
      const start = performance.now();
      const response = await fetch(frame.src, { headers: { "If-None-Match": version } }).catch(() => null);
      const html = response?.status === 200 && (await response.text().catch(() => null));
      if (html) {
        // A large notebook is fetched less often.
        const rest = 4 * (performance.now() - start);
        return frame.contentWindow?.postMessage({ html, rest }, "*");
      }
      pause = response?.status === 304 ? 1000 : 5000;
    }
  }

  addEventListener("message", async ({ source, data }) => {
    const frame = [...document.querySelectorAll("iframe")].find((frame) => frame.contentWindow === source);
    if (!frame) return;
    if (["plotly", "vega"].includes(data.library)) {
      if (!libraries.has(data.library)) libraries.set(data.library, load(data.library));
      const text = await libraries.get(data.library).catch(() => void libraries.delete(data.library));
      source.postMessage({ library: data.library, text }, "*");
    } else if (data.watch && frame.src) {
      watch(frame, data.watch);
    } else if (data.anchor) {
      document.getElementById(data.anchor)?.scrollIntoView();
    } else if (data.height && frame.matches(".whole")) {
      frame.style.height = `${Number(data.height)}px`;
    }
  });

  addEventListener("DOMContentLoaded", () => {
    const show = (box) => box.insertAdjacentHTML("beforeend", box.querySelector("noscript").textContent);
    const boxes = [...document.querySelectorAll("noscript[data-frame]")].map((saved) => saved.parentNode);
    const follow = ({ target, isIntersecting }) => {
      const frame = target.querySelector("iframe");
      if (!isIntersecting) frame?.remove();
      else if (!frame) show(target);
    };
    const near = new IntersectionObserver((entries) => entries.forEach(follow), { rootMargin: "1500px" });
    // The first few stay, so that a small report can be searched and printed whole.
    boxes.forEach((box, index) => (index < 8 ? show(box) : near.observe(box)));
  });

  const readers = document.querySelector("template[data-readers]");
  if (readers) {
    const [frame, script] = readers.content.children;
    const main = document.querySelector("main");
    frame.srcdoc = `<!doctype html>${document.head.outerHTML}<body>${main.outerHTML}${script.outerHTML}`;
    main.replaceWith(frame);
  }
})();
