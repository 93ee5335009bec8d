import {byId, isPressed, make, makeShape, setPressed} from './dom.js';
import {valueText} from './units.js';

/** @typedef {TimelineData['gauges'][number]} Gauge */
/** @typedef {TimelineData['steps']} TimeSteps */
/** @typedef {{anchor: number, cursor: number}} Choice the steps at a range's two ends */

/** A gauge is drawn to at least this scale, so that next to nothing looks it. */
const LEAST_SCALES = new Map([['share', 0.25], ['threads', 1]]);
const CELL_LENGTH = 4;
/** It keeps one second of an hour in sight. */
const HAIRLINE = {'vector-effect': 'non-scaling-stroke'};

/**
 * @param {number | null} value
 * @param {string} unit
 * @returns {string}
 */
function gaugeText(value, unit) {
  if (value === null) return '-';
  if (unit === 'share') return `${(100 * value).toFixed(value > 0 && value < 0.01 ? 1 : 0)}%`;
  return unit === 'threads' ? `${value.toFixed(1)} threads` : valueText(value, unit);
}

/**
 * @param {TimeSteps} steps
 * @returns {number}
 */
function secondsIn(steps) {
  return steps.reduce((sum, {length}) => sum + length, 0);
}

/** One gauge's name, reading and chart. The chart's x is in seconds, and 0 at the history's end. */
class Lane {
  /**
   * @param {Gauge} gauge
   * @param {TimeSteps} steps
   */
  constructor(gauge, steps) {
    this.gauge = gauge;
    this.steps = steps;
    this.peak = Math.max(...gauge.values.map((value) => value || 0));
    const scale = Math.max(this.peak, LEAST_SCALES.get(gauge.unit) || 1);
    let outline = '';
    let reached = NaN;
    for (const [index, {ago, seconds}] of steps.entries()) {
      const value = gauge.values[index];
      if (value === null) continue;
      if (ago !== reached) outline += `${outline && 'V100'}M${-ago} 100`;
      reached = ago - seconds;
      outline += `V${(100 - 95 * value / scale).toFixed(1)}H${-reached}`;
    }
    const length = steps[0].ago;
    this.band = makeShape('rect', {class: 'band', height: '100', ...HAIRLINE});
    this.chart = makeShape('svg',
      {viewBox: `${-length} 0 ${length} 100`, preserveAspectRatio: 'none'},
      makeShape('path', {d: `${outline}V100`, ...HAIRLINE}), this.band);
    this.reading = make('span', {});
    this.element = make('div', {class: 'lane'},
      make('p', {}, make('b', {}, gauge.name), this.reading), this.chart);
  }

  /** @param {number[] | null} range its first and last step */
  mark(range) {
    const [first, last] = (range || [0, 0]).map((index) => this.steps[index]);
    this.band.setAttribute('x', String(-first.ago));
    this.band.setAttribute('width', String(range ? first.ago - last.ago + last.seconds : 0));
  }

  /** @param {number[] | null} range */
  read(range) {
    const {values, unit, isLevel} = this.gauge;
    if (!range) {
      this.reading.textContent = `at most ${gaugeText(this.peak, unit)}`;
      return;
    }
    let [sum, seconds] = [0, 0];
    for (let index = isLevel ? range[1] : range[0]; index <= range[1]; index++) {
      const value = values[index];
      if (value === null) continue;
      sum += value * this.steps[index].length;
      seconds += this.steps[index].length;
    }
    this.reading.textContent = gaugeText(seconds > 0 ? sum / seconds : null, unit);
  }
}

/** The charts of a history, and the range of it that is chosen. */
export class Timeline {
  /**
   * @param {TimelineData} data
   * @param {(changes: ViewChanges) => void} onChoose
   */
  constructor(data, onChoose) {
    this.steps = data.steps;
    this.end = data.end;
    this.onChoose = onChoose;
    /** @type {Choice | null} */
    this.choice = null;
    /** @type {Choice | null} the choice before the drag that is going on */
    this.settled = null;
    this.isDragging = false;
    this.compare = byId('compare', HTMLButtonElement);
    this.plot = byId('plot', HTMLElement);
    this.lanes = data.gauges.map((gauge) => new Lane(gauge, data.steps));
    const length = this.steps[0].ago;
    const axis = make('p', {class: 'axis'}, make('span', {}, `${length} s ago`),
      make('span', {}, this.end === null ? 'the end' : `${this.clockAt(0)} UTC`));
    this.plot.append(...this.lanes.map(({element}) => element), axis);
    this.plot.setAttribute('aria-valuemin', String(-length));
    byId('history', HTMLElement).hidden = false;
    this.listen();
  }

  listen() {
    const {plot} = this;
    plot.addEventListener('pointerdown', (event) => {
      if (event.button !== 0 || !(event.target instanceof SVGElement)) return;
      const cursor = this.stepAt(event.clientX);
      this.choice = {anchor: event.shiftKey && this.choice ? this.choice.anchor : cursor, cursor};
      this.isDragging = true;
      plot.setPointerCapture(event.pointerId);
      this.draw();
    });
    plot.addEventListener('pointermove', ({clientX, target}) => {
      const step = this.stepAt(clientX);
      if (this.isDragging && this.choice) this.choice.cursor = step;
      this.draw(!this.choice && target instanceof SVGElement ? [step, step] : this.range);
    });
    plot.addEventListener('pointerleave', () => this.draw());
    plot.addEventListener('pointerup', () => {
      if (this.isDragging) this.choose(this.choice);
    });
    // The finger was scrolling the page.
    plot.addEventListener('pointercancel', () => {
      this.isDragging = false;
      this.choice = this.settled;
      this.draw();
    });
    plot.addEventListener('keydown', (event) => this.onKey(event));
    this.compare.addEventListener(
      'click', () => this.onChoose({compare: !isPressed(this.compare)}));
    byId('whole', HTMLElement).addEventListener('click', () => {
      this.choose(null);
      plot.focus();
    });
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const count = this.steps.length;
    const leap = Math.ceil(Math.sqrt(count));
    const move = new Map([['ArrowLeft', -1], ['ArrowRight', 1], ['PageUp', -leap],
      ['PageDown', leap], ['Home', -count], ['End', count]]).get(event.key);
    if (move) {
      const from = this.choice ? this.choice.cursor : count;
      const cursor = Math.max(0, Math.min(from + move, count - 1));
      const anchor = this.choice ? this.choice.anchor : count - 1;
      this.choose({anchor: event.shiftKey ? anchor : cursor, cursor});
    } else if (event.key === 'Escape') {
      this.choose(null);
    } else if (event.key === 'c') {
      this.compare.click();
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {Choice | null} choice */
  choose(choice) {
    this.choice = choice;
    this.isDragging = false;
    this.onChoose({range: this.address, ...!choice && {compare: false}});
  }

  /**
   * @param {string} address of a range, or empty
   * @param {boolean} isCompared
   */
  show(address, isCompared) {
    // The address does not say which end the keyboard moves.
    if (address !== this.address) {
      const [from, to] = address.split('-').map(Number);
      const inside = [...this.steps.entries()].filter(
        ([, {ago, seconds}]) => ago - seconds < from && ago > to).map(([index]) => index);
      this.choice = inside.length > 0 ? {anchor: inside[0], cursor: Math.max(...inside)} : null;
    }
    this.settled = this.choice && {...this.choice};
    setPressed(this.compare, isCompared);
    this.draw();
  }

  /** @returns {string} "41-39", in seconds ago; empty if no range is chosen */
  get address() {
    const {range} = this;
    return range ? this.secondsAgo(range).join('-') : '';
  }

  /**
   * @param {number[]} range
   * @returns {number[]} at its start and its end
   */
  secondsAgo([first, last]) {
    return [this.steps[first].ago, this.steps[last].ago - this.steps[last].seconds];
  }

  /** @returns {number[] | null} the first and the last step that are chosen */
  get range() {
    return this.choice && [this.choice.anchor, this.choice.cursor].sort((a, b) => a - b);
  }

  /** @returns {boolean} */
  get hasRest() {
    const {range} = this;
    return range !== null && range[1] - range[0] + 1 < this.steps.length;
  }

  /**
   * @param {number} x in the window
   * @returns {number}
   */
  stepAt(x) {
    const {right, width} = this.lanes[0].chart.getBoundingClientRect();
    const time = (right - x) / width * this.steps[0].ago;
    return Math.max(0, this.steps.filter(({ago}) => ago >= time).length - 1);
  }

  /**
   * @param {number} ago
   * @returns {string}
   */
  clockAt(ago) {
    return new Date(1000 * ((this.end || 0) - ago)).toISOString().slice(-13, -5);
  }

  /**
   * @param {number[]} range
   * @returns {string}
   */
  periodText(range) {
    const [from, to] = this.secondsAgo(range);
    const clock = this.end === null ? '' : ` (${this.clockAt(from)} to ${this.clockAt(to)} UTC)`;
    return `from ${from}${to > 0 ? ` to ${to} s ago` : ' s ago to the end'}${clock}`;
  }

  /** @param {number[] | null} shown the range to mark and to read */
  draw(shown = this.range) {
    for (const lane of this.lanes) {
      lane.mark(shown);
      lane.read(shown);
    }
    const text = shown ? this.periodText(shown) : 'drag over a range to see its stacks';
    byId('period', HTMLElement).textContent = text;
    this.plot.setAttribute('aria-valuetext', shown ? text : 'the whole history');
    this.plot.setAttribute('aria-valuenow', String(shown ? -this.steps[shown[0]].ago : 0));
    this.compare.disabled = !this.hasRest;
    byId('whole', HTMLButtonElement).disabled = !this.choice;
  }

  /**
   * @param {number} column
   * @param {number} rowCount
   * @returns {Sides & {about: string} | null} null if no range is chosen
   */
  sides(column, rowCount) {
    const {range, steps} = this;
    if (!range) return null;
    /** @type {(some: TimeSteps, scale: number) => number[]} */
    const sums = (some, scale) => {
      const microseconds = new Float64Array(rowCount);
      for (const {cells} of some) {
        for (let at = 0; at < cells.length; at += CELL_LENGTH) {
          microseconds[cells[at]] += cells[at + 1 + column];
        }
      }
      return Array.from(microseconds, (sum) => Math.round(1000 * scale * sum));
    };
    const chosen = steps.slice(range[0], range[1] + 1);
    const [now, about] = [sums(chosen, 1), this.periodText(range)];
    if (!this.hasRest || !isPressed(this.compare)) return {now, old: null, about};
    const rest = [...steps.slice(0, range[0]), ...steps.slice(range[1] + 1)];
    return {
      now,
      old: sums(rest, secondsIn(chosen) / secondsIn(rest)),
      about: `${about} as new, and the rest as old, scaled to equal time`,
    };
  }
}
