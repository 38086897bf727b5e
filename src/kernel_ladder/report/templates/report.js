// Sorting, filtering and pointing. The page reads whole without them.
const UNITS = { "µs": 1e-3, ms: 1, s: 1e3, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
const REACH_PX = 18;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A cell's own text, without its second line. A cell that spans several columns has none.
function textOf(row, column) {
  const cell = row.cells[column];
  return cell?.colSpan === 1 ? (cell.firstChild?.textContent ?? "") : "";
}

function amountOf(text) {
  const number = parseFloat(text.replace(/[,<]/g, ""));
  return number * (UNITS[text.match(/ (µs|ms|s|[KMG]iB)(?![a-z])/)?.[1]] ?? 1);
}

// Up, then down, then as it was. Rows stay under their heading, and those with no number come last.
function makeSortable(table) {
  const groups = [...table.tBodies].map((body) => [body, [...body.querySelectorAll("tr:not(.group)")]]);
  const headings = [...table.tHead.rows[0].cells];
  if (groups.every(([, rows]) => rows.length < 2)) return;
  headings.forEach((heading, column) => {
    function onclick() {
      const direction = { ascending: -1, descending: 0 }[heading.getAttribute("aria-sort")] ?? 1;
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      if (direction) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      function order(one, other) {
        const texts = [textOf(one, column), textOf(other, column)];
        if (!heading.matches(".number")) return direction * texts[0].localeCompare(texts[1], "en", { numeric: true });
        const [first, second] = texts.map(amountOf);
        return isNaN(first) - isNaN(second) || direction * (first - second) || 0;
      }
      for (const [body, rows] of groups) body.append(...(direction ? [...rows].sort(order) : rows));
    }
    heading.replaceChildren(make("button", { onclick }, heading.textContent));
  });
}

// The link holds the CSV, with a line for each of the table's rows. It then gives the rows that are shown.
function makeFilters(section) {
  const link = section.querySelector("a[download]");
  const [start, content] = link.href.split(",");
  const [header, ...lines] = decodeURIComponent(content).split("\n");
  const rows = [...section.querySelectorAll("tbody tr")];
  const headings = [...section.querySelectorAll("thead th")].map((heading) => heading.textContent);
  const count = make("output");
  const filters = ["Workload", "Precision", "Verdict", "Role"].map((name) => {
    const column = headings.indexOf(name);
    const choices = [...new Set(rows.map((row) => textOf(row, column)))].map((text) => new Option(text));
    const select = make("select", { ariaLabel: name, onchange: update }, new Option("all", ""), ...choices);
    link.before(make("label", {}, `${name} `, select));
    return { column, select };
  });
  function update() {
    const chosen = filters.filter(({ select }) => select.value);
    for (const row of rows) row.hidden = chosen.some(({ column, select }) => textOf(row, column) !== select.value);
    const shown = rows.filter((row) => !row.hidden);
    count.value = `${shown.length} of ${rows.length} results`;
    section.classList.toggle("unprinted", !chosen.length);
  }
  link.onclick = () => {
    const shown = [...section.querySelectorAll("tbody tr:not([hidden])")].map((row) => lines[rows.indexOf(row)]);
    link.href = `${start},${encodeURIComponent([header, ...shown, ""].join("\n"))}`;
  };
  link.before(count);
  update();
}

// The nearest mark answers, since a finger is larger than a mark.
function makePointable(plot) {
  const marks = [...plot.querySelectorAll("i")].map((mark) => [mark, mark.title]);
  const tip = make("span", { className: "tip", hidden: true });
  marks.forEach(([mark]) => mark.removeAttribute("title"));
  plot.append(tip);
  plot.onpointermove = plot.onclick = (event) => {
    function distance([mark]) {
      const box = mark.getBoundingClientRect();
      return Math.hypot(box.x + box.width / 2 - event.clientX, box.y + box.height / 2 - event.clientY);
    }
    const nearest = marks.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    plot.querySelector(".pointed")?.classList.remove("pointed");
    tip.hidden = distance(nearest) > REACH_PX;
    nearest[0].classList.toggle("pointed", !tip.hidden);
    tip.textContent = nearest[1];
    tip.style.top = nearest[0].style.top;
  };
  plot.onmouseleave = () => {
    tip.hidden = true;
    plot.querySelector(".pointed")?.classList.remove("pointed");
  };
}

document.querySelectorAll(".scroll table").forEach(makeSortable);
document.querySelectorAll(".results").forEach(makeFilters);
document.querySelectorAll(".plot:has(i)").forEach(makePointable);
