// The weekly grid of schedule_grid.html. The text field stores the schedule: the server parses it,
// applies each stroke (a selected cell range), and returns the minutes to draw.

const DAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const HOURS = [...Array(24).keys()];
const REQUEST_TIMEOUT_MS = 4000;
const TYPING_DELAY_MS = 300;
const OFFSET_BY_KEY = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const formatHour = (hour) => String(hour).padStart(2, "0");
const isBetween = (value, first, second) => Math.min(first, second) <= value && value <= Math.max(first, second);
const getToggleAction = (cell) => ((cell.dataset.pending ?? cell.dataset.state) === "allow" ? "deny" : "allow");

function appendElement(parent, properties) {
  return parent.appendChild(Object.assign(document.createElement("div"), properties));
}

class ScheduleGrid {
  #requestQueue = Promise.resolve(true); // resolves to whether the last request succeeded
  #pendingStrokeCount = 0;
  #drag = null;

  constructor(container) {
    this.container = container;
    this.input = container.querySelector("input");
    this.errorNotice = container.querySelector("[role=alert]");
    this.#createCells();
    if (this.input && !this.input.disabled) {
      this.#bindTextField();
      this.#bindPointer();
      this.#bindKeyboard();
    } else {
      this.grid.ariaReadOnly = "true";
    }
    this.#enqueueRequest();
  }

  #createCells() {
    this.grid = appendElement(this.container, {
      className: "schedule-grid", role: "grid", ariaLabel: "Weekly schedule", ariaMultiSelectable: "true",
    });
    const hourLabels = appendElement(this.grid, { className: "schedule-hours", ariaHidden: "true" });
    for (const textContent of ["", ...HOURS.map(formatHour)]) appendElement(hourLabels, { textContent });
    this.cells = DAY_NAMES.flatMap((dayName, day) => {
      const row = appendElement(this.grid, { role: "row" });
      appendElement(row, { role: "rowheader", textContent: dayName.slice(0, 3) });
      return HOURS.map((hour) => {
        const title = `${dayName} ${formatHour(hour)}:00-${formatHour(hour + 1)}:00`;
        return appendElement(row, { role: "gridcell", title, day, hour });
      });
    });
  }

  #bindTextField() {
    let typingTimer;
    this.input.addEventListener("input", () => {
      clearTimeout(typingTimer);
      typingTimer = setTimeout(() => this.#enqueueRequest(), TYPING_DELAY_MS);
    });
    addEventListener("pageshow", () => this.#enqueueRequest()); // the browser may restore the field
    this.container.querySelector(".schedule-tools").hidden = false;
    for (const button of this.container.querySelectorAll("[data-preset]")) {
      button.addEventListener("click", () => {
        this.input.value = button.dataset.preset;
        this.#enqueueRequest();
      });
    }
    // Defer submission until the text field contains every stroke.
    this.input.form.addEventListener("submit", async (event) => {
      if (!this.#pendingStrokeCount) return;
      event.preventDefault();
      event.stopPropagation();
      if (await this.#requestQueue) this.input.form.requestSubmit(event.submitter);
    });
  }

  #bindPointer() {
    const findCell = ({ clientX, clientY }) => {
      const element = document.elementFromPoint(clientX, clientY);
      return this.cells.includes(element) ? element : null;
    };
    this.grid.addEventListener("pointerdown", (event) => {
      const cell = findCell(event);
      if (!cell || event.button || !event.isPrimary) return;
      this.grid.setPointerCapture(event.pointerId);
      this.#drag = { firstCell: cell, lastCell: cell, action: getToggleAction(cell) };
      this.#markPendingCells(this.#drag);
    });
    this.grid.addEventListener("pointermove", (event) => {
      if (!this.#drag || !event.isPrimary) return;
      this.#drag.lastCell = findCell(event) ?? this.#drag.lastCell;
      this.#clearPendingCells();
    });
    this.grid.addEventListener("pointerup", (event) => {
      if (!this.#drag || !event.isPrimary) return;
      this.#applyStroke(this.#drag);
      this.#drag = null;
    });
    this.grid.addEventListener("pointercancel", () => {
      this.#drag = null;
      this.#clearPendingCells();
    });
  }

  // Arrow keys move, Space or Enter toggles, and Shift copies a cell's state to the next cell.
  #bindKeyboard() {
    const setTabStop = (target) => this.cells.forEach((cell) => (cell.tabIndex = cell === target ? 0 : -1));
    setTabStop(this.cells[0]);
    this.grid.addEventListener("focusin", ({ target }) => setTabStop(target));
    this.grid.addEventListener("keydown", (event) => {
      const cell = event.target;
      if (event.key === " " || event.key === "Enter") {
        this.#applyStroke({ firstCell: cell, lastCell: cell, action: getToggleAction(cell) });
      } else if (event.key in OFFSET_BY_KEY && !event.altKey && !event.metaKey) {
        const hasDayColumns = this.cells[0].offsetTop !== this.cells[1].offsetTop;
        const offset = OFFSET_BY_KEY[event.key];
        const [dayOffset, hourOffset] = hasDayColumns ? offset : offset.toReversed();
        const nextCell = this.cells[(cell.day + dayOffset) * 24 + cell.hour + hourOffset];
        nextCell?.focus();
        if (nextCell && event.shiftKey) {
          const action = getToggleAction(cell) === "allow" ? "deny" : "allow";
          this.#applyStroke({ firstCell: nextCell, lastCell: nextCell, action });
        }
      } else {
        return;
      }
      event.preventDefault();
    });
  }

  #markPendingCells({ firstCell, lastCell, action }) {
    for (const cell of this.cells) {
      if (isBetween(cell.day, firstCell.day, lastCell.day) && isBetween(cell.hour, firstCell.hour, lastCell.hour)) {
        cell.dataset.pending = action;
      }
    }
  }

  // Clears `data-pending` on all cells except those of the active `#drag`.
  #clearPendingCells() {
    for (const cell of this.cells) delete cell.dataset.pending;
    if (this.#drag) this.#markPendingCells(this.#drag);
  }

  #applyStroke(stroke) {
    this.#markPendingCells(stroke);
    this.#pendingStrokeCount++;
    this.#enqueueRequest(stroke);
  }

  // Requests are serialised, because each `stroke` edits the schedule text of the previous
  // response.
  #enqueueRequest(stroke) {
    this.#requestQueue = this.#requestQueue.then(async () => {
      const text = this.#getText();
      const result = await this.#fetchSchedule(text, stroke);
      if (stroke && --this.#pendingStrokeCount === 0) this.#clearPendingCells();
      if (text !== this.#getText()) return false; // superseded by typing or a preset
      this.errorNotice.hidden = !result.error;
      this.errorNotice.textContent = result.error ?? "";
      this.grid.classList.toggle("invalid", Boolean(result.error) && !stroke);
      if (result.error) return false;
      if (stroke) this.input.value = result.text;
      this.#drawMinutes(result.minutes);
      return true;
    });
  }

  #getText() {
    const { schedule, emptySchedule } = this.container.dataset;
    return schedule ?? (this.input.value.trim() || emptySchedule);
  }

  async #fetchSchedule(text, stroke) {
    const query = new URLSearchParams({ text, action: stroke?.action ?? "" });
    for (const cell of stroke ? [stroke.firstCell, stroke.lastCell] : []) {
      query.append("days", cell.day);
      query.append("hours", cell.hour);
    }
    try {
      const options = { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
      return await (await fetch(`${this.container.dataset.scheduleUrl}?${query}`, options)).json();
    } catch {
      return { error: "The grid could not be updated. The text of the schedule applies." };
    }
  }

  #drawMinutes(weekMinutes) {
    for (const [index, cell] of this.cells.entries()) {
      const minutes = weekMinutes.slice(index * 60, (index + 1) * 60);
      const allowedCount = minutes.replaceAll("0", "").length;
      const stops = [...minutes.matchAll(/0+|1+/g)].map(({ 0: run, index: start }) => {
        const color = run[0] === "1" ? "var(--accent)" : "transparent";
        return `${color} ${start / 0.6}% ${(start + run.length) / 0.6}%`;
      });
      cell.style.setProperty("--fill-stops", stops.join());
      cell.dataset.state = { 0: "deny", 60: "allow" }[allowedCount] ?? "partial";
      cell.ariaSelected = String(allowedCount > 0);
      cell.ariaLabel = cell.title + (cell.dataset.state === "partial" ? `, ${allowedCount} minutes` : "");
    }
  }
}

for (const container of document.querySelectorAll("[data-schedule-url]")) new ScheduleGrid(container);
