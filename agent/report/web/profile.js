import {changeText, shareText, valueText} from './units.js';

export const CODE_KINDS = ['program', 'library', 'runtime', 'kernel', 'made-up'];

/** A profile's rows, each of them a stack, a group of labels, and values. */
export class Profile {
  /** @param {ProfileData} data */
  constructor(data) {
    const {stacks} = data;
    const count = data.values[0].length;
    this.data = data;
    this.groups = new Int32Array(count);
    /** Where each row starts in `frames`, and where the last one ends. */
    this.starts = new Int32Array(count + 1);
    for (let row = 0, at = 0; row < count; row++, at += 3 + stacks[at + 2]) {
      this.groups[row] = stacks[at];
      this.starts[row + 1] = this.starts[row] + stacks[at + 1] + stacks[at + 2];
    }
    this.frames = new Int32Array(this.starts[count]);
    for (let row = 0, at = 0; row < count; row++, at += 3 + stacks[at + 2]) {
      const [start, shared] = [this.starts[row], stacks[at + 1]];
      const previous = this.starts[row - 1];
      if (shared > 0) this.frames.copyWithin(start, previous, previous + shared);
      for (let i = 0; i < stacks[at + 2]; i++) this.frames[start + shared + i] = stacks[at + 3 + i];
    }
  }

  /**
   * @param {number} column
   * @returns {Sides}
   */
  sides(column) {
    const {columns, scales, values} = this.data;
    if (!scales) return {now: values[column], old: null};
    return {
      now: values[columns.length + column].map((value) => value * scales[1]),
      old: values[column].map((value) => value * scales[0]),
    };
  }

  /**
   * @param {number} row
   * @param {number} depth
   * @param {boolean} fromLeaf
   * @returns {number} a function, or -1 past the end of the stack
   */
  frameAt(row, depth, fromLeaf) {
    const start = this.starts[row];
    const end = this.starts[row + 1];
    if (depth >= end - start) return -1;
    return this.frames[fromLeaf ? end - 1 - depth : start + depth];
  }

  /**
   * @param {number} row
   * @param {boolean[]} functions
   * @returns {boolean}
   */
  hasAny(row, functions) {
    for (let at = this.starts[row]; at < this.starts[row + 1]; at++) {
      if (functions[this.frames[at]]) return true;
    }
    return false;
  }

  /**
   * Tries each function's whole name, and the short one that the page shows.
   * @param {string} query text in any case, "one name" "or more", or a /regular expression/
   * @returns {boolean[]} by function
   * @throws {SyntaxError}
   */
  search(query) {
    const inner = query.slice(1, -1);
    const lowered = query.toLowerCase();
    let fits = (/** @type {string} */ name) => name.toLowerCase().includes(lowered);
    if (/^".+"$/.test(query)) {
      const names = new Set([inner, ...inner.split('" "')]);
      fits = (name) => names.has(name);
    } else if (/^\/.+\/$/.test(query)) {
      const pattern = new RegExp(inner);
      fits = (name) => pattern.test(name);
    }
    return this.data.functions.map(
      ([name, , , , shortName]) => fits(name) || (shortName !== undefined && fits(shortName)));
  }
}

/** One column of some rows of a profile. */
export class Slice {
  /**
   * @param {Profile} profile
   * @param {number} column
   * @param {Sides} sides of that column
   * @param {WidthRule} rule
   * @param {(row: number) => boolean} isWanted
   */
  constructor(profile, column, sides, rule, isWanted) {
    this.profile = profile;
    this.unit = profile.data.columns[column].unit;
    this.isComparison = sides.old !== null;
    this.now = sides.now;
    this.old = sides.old || sides.now.map(() => 0);
    this.widths = this.now.map((now, row) =>
      (sides.old && rule === 'old' ? 0 : Math.abs(now)) +
      (rule === 'new' ? 0 : Math.abs(this.old[row])));
    this.rows = [...this.now.keys()].filter(
      (row) => (this.now[row] !== 0 || this.old[row] !== 0) && isWanted(row));
    this.total = this.sum(this.rows);
  }

  /**
   * @param {number[]} rows
   * @returns {Amount}
   */
  sum(rows) {
    const amount = {now: 0, old: 0};
    for (const row of rows) {
      amount.now += this.now[row];
      amount.old += this.old[row];
    }
    return amount;
  }

  /**
   * @param {Amount} amount
   * @returns {string} its size, or in a comparison its change
   */
  amountText(amount) {
    return this.isComparison ? changeText(amount, this.unit) : valueText(amount.now, this.unit);
  }

  /**
   * @param {Amount} amount
   * @returns {string}
   */
  describe(amount) {
    const now = valueText(amount.now, this.unit);
    if (!this.isComparison) return `${now} (${shareText(amount.now, this.total.now)})`;
    return `${changeText(amount, this.unit)} (${valueText(amount.old, this.unit)} \u2192 ${now})`;
  }
}
