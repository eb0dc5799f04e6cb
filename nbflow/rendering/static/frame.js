// Runs in a notebook's sandbox. It draws the charts, follows links, and swaps in what changes while the task runs.

(() => {
  const main = document.querySelector("main");
  const ask = (message) => parent.postMessage(message, "*");
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

  // Links

  document.head.append(Object.assign(document.createElement("base"), { target: "_blank" }));
  addEventListener("click", (event) => {
    const target = event.target.closest("a")?.getAttribute("href");
    if (!target?.startsWith("#")) return;
    event.preventDefault();
    const name = decodeURIComponent(target.slice(1));
    const slug = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}_-]/gu, "");
    const found =
      document.getElementById(name) ??
      document.getElementsByName(name)[0] ??
      [...main.querySelectorAll(":is(h1, h2, h3, h4, h5, h6)[id]")].find(({ id }) => slug(id) === slug(name));
    if (found || !name) (found ?? main).scrollIntoView();
    else ask({ anchor: name });
  });

  // Charts

  const libraries = new Map();
  const undrawn = new Set();
  const disposers = new Map();
  let drawing = false;

  function library(name) {
    if (!libraries.has(name)) {
      libraries.set(name, Promise.withResolvers());
      ask({ library: name });
    }
    return libraries.get(name).promise;
  }

  function start(name, text) {
    try {
      if (!text) throw new Error("its library did not load");
      // The parameters hide elements with these ids, which a library would take for a module system.
      new Function("module", "exports", "define", text).call(window);
      libraries.get(name).resolve();
    } catch (error) {
      libraries.get(name).reject(error);
    }
  }

  const painters = {
    async plotly(box, { data = [], layout = {}, config, frames }) {
      if (data.some(({ type }) => /geo$|^choropleth|map(box)?$/.test(type) && !/(heat|tree)map/.test(type))) {
        throw new Error("a map needs outlines or tiles from the internet");
      }
      box.style.height = `${layout.height ?? layout.template?.layout?.height ?? 450}px`;
      // The sandbox allows no download.
      const fixed = { responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: ["toImage"] };
      await Plotly.newPlot(box, { data, layout, frames, config: { ...config, ...fixed } });
      return () => Plotly.purge(box);
    },
    async vega(box, { usermeta, ...spec }, options) {
      const { mode, theme, formatLocale, timeFormatLocale } = { ...usermeta?.embedOptions, ...options };
      let wanted;
      const loader = {
        load: (url) => Promise.reject(new Error((wanted = url))),
        async sanitize(href, { context }) {
          if (!(context === "href" ? /^(https?|mailto):/ : /^data:/).test(href)) throw new Error("not loaded");
          return { href, target: "_blank", rel: "noopener noreferrer" };
        },
      };
      // `ast` has expressions interpreted, so that no text of a notebook is compiled.
      const fixed = { ast: true, actions: false, renderer: "svg", loader };
      const { finalize } = await vegaEmbed(box, spec, { mode, theme, formatLocale, timeFormatLocale, ...fixed });
      if (wanted) throw new Error(`its data is at ${wanted}, and nothing is loaded here`);
      return finalize;
    },
  };

  async function draw(chart) {
    const { library: name, spec, options, element } = JSON.parse(chart.firstChild.text);
    const [box, fallback] = [document.createElement("div"), chart.lastChild];
    try {
      await library(name);
      if (element) chart.parentNode.querySelector(`#${CSS.escape(element)}`)?.replaceWith(chart);
      fallback.replaceWith(box);
      disposers.set(chart, await painters[name](box, spec, options));
    } catch (error) {
      const textContent = `This chart can't be drawn: ${error.message}.`;
      const remark = Object.assign(document.createElement("p"), { className: "note", textContent });
      chart.replaceChildren(fallback.matches("img") ? fallback : remark);
    }
    chart.classList.add("drawn");
  }

  async function drawAll() {
    if (drawing) return;
    drawing = true;
    while (undrawn.size) {
      const distance = (chart) => Math.abs(chart.getBoundingClientRect().top);
      const nearest = [...undrawn].reduce((best, chart) => (distance(chart) < distance(best) ? chart : best));
      undrawn.delete(nearest);
      if (nearest.isConnected) await draw(nearest);
      await pause(0);
    }
    drawing = false;
  }

  // A library is slow to start, so a frame waits until it is looked at.
  const seen = new Promise((resolve) => {
    new IntersectionObserver((entries) => entries.some((entry) => entry.isIntersecting) && resolve()).observe(main);
  });

  function findCharts() {
    for (const [chart, dispose] of disposers) {
      if (!chart.isConnected && disposers.delete(chart)) dispose();
    }
    for (const data of main.querySelectorAll(".chart:not(.found) > script")) {
      data.parentNode.classList.add("found");
      undrawn.add(data.parentNode);
    }
    seen.then(drawAll);
  }

  // Updates

  const asSent = new WeakMap();
  const remember = (part) => asSent.set(part, part.outerHTML);

  // Only the parts that differ are replaced, so that a chart keeps its zoom and a tree stays open.
  function merge(cell, fresh) {
    cell.className = fresh.className;
    const [old, parts] = [[...cell.children], [...fresh.children]];
    parts.forEach((part, index) => {
      if (asSent.get(old[index]) === part.outerHTML) return;
      remember(part);
      if (!old[index]) return cell.append(part);
      const { scrollLeft, scrollTop } = old[index];
      old[index].replaceWith(part);
      part.scrollTo(scrollLeft, scrollTop);
    });
    old.slice(parts.length).forEach((part) => part.remove());
  }

  function update(html) {
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
    const cells = new Map([...main.children].map((cell) => [cell.dataset.key, cell]));
    const reading = scrollY > 0 && [...main.children].find((cell) => cell.getBoundingClientRect().bottom > 0);
    const top = reading && reading.getBoundingClientRect().top;
    let previous;
    for (const cell of [...fresh.children]) {
      const kept = cells.get(cell.dataset.key);
      cells.delete(cell.dataset.key);
      if (kept) merge(kept, cell);
      else {
        [...cell.children].forEach(remember);
        previous ? previous.after(cell) : main.prepend(cell);
      }
      previous = kept ?? cell;
    }
    cells.forEach((cell) => cell.remove());
    if (reading?.isConnected) scrollBy(0, reading.getBoundingClientRect().top - top);
    main.dataset.watch = fresh.dataset.watch;
    findCharts();
  }

  const watch = () => main.dataset.watch && ask({ watch: main.dataset.watch });

  addEventListener("message", ({ source, data }) => {
    if (source !== parent) return;
    if (data.html) {
      update(data.html);
      pause(data.rest).then(watch);
    } else if ("text" in data) start(data.library, data.text);
  });

  if (main.dataset.watch) main.querySelectorAll(":scope > * > *").forEach(remember);
  if (main.matches(".readers")) new ResizeObserver(() => ask({ height: main.offsetHeight + 1 })).observe(main);
  findCharts();
  watch();
})();
