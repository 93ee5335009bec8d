import {byId, make} from './dom.js';
import {CODE_KINDS} from './profile.js';
import {changeText, counted, shareText, valueText} from './units.js';

/** @typedef {import('./call_tree.js').Call} Call */
/** @typedef {import('./profile.js').Slice} Slice */
/** @typedef {{id: number, self: Amount, total: Amount}} Cost */

const FIRST_ROWS = 10;
const MORE_ROWS = 100;

/**
 * @param {Call} call
 * @returns {Cost[]} of each function in the stacks that pass through it
 */
function costsOf({slice, rows}) {
  const {data, starts, frames} = slice.profile;
  const costs =
      data.functions.map((_, id) => ({id, self: {now: 0, old: 0}, total: {now: 0, old: 0}}));
  const lastRow = new Int32Array(costs.length).fill(-1);
  for (const row of rows) {
    const [now, old] = [slice.now[row], slice.old[row]];
    const {self} = costs[frames[starts[row + 1] - 1]];
    self.now += now;
    self.old += old;
    for (let at = starts[row]; at < starts[row + 1]; at++) {
      const id = frames[at];
      if (lastRow[id] === row) continue; // recursion counts once
      lastRow[id] = row;
      costs[id].total.now += now;
      costs[id].total.old += old;
    }
  }
  return costs.filter(({id}) => lastRow[id] >= 0);
}

/**
 * @param {Amount} amount
 * @returns {number} its size, or in a comparison that of its change
 */
function sizeOf({now, old}) {
  return Math.abs(now - old);
}

/**
 * @param {Slice} slice
 * @param {Amount} amount
 * @param {number} whole the size that fills a bar
 * @returns {HTMLElement}
 */
function amountCell({isComparison, unit, total}, amount, whole) {
  const {now, old} = amount;
  const bar = make('i', {});
  bar.style.width = `${100 * sizeOf(amount) / (whole || 1)}%`;
  if (isComparison) bar.className = `${now > old ? 'grew' : 'shrank'} by-4`;
  const [main, aside] = isComparison
    ? [changeText(amount, unit), `${valueText(old, unit)} \u2192 ${valueText(now, unit)}`]
    : [valueText(now, unit), shareText(now, total.now)];
  return make('td', {class: sizeOf(amount) === 0 ? 'amount faint' : 'amount'},
    make('b', {}, main), make('small', {}, aside), make('span', {class: 'bar'}, bar));
}

export class TopTable {
  /** @param {(name: string) => void} onChoose */
  constructor(onChoose) {
    this.onChoose = onChoose;
    /** @type {'self' | 'total'} */
    this.order = 'self';
    this.limit = FIRST_ROWS;
    /** @type {Cost[]} */
    this.costs = [];
    /** @type {Slice | null} */
    this.slice = null;
    for (const order of /** @type {const} */ (['self', 'total'])) {
      byId(`by-${order}`, HTMLElement).addEventListener('click', () => {
        byId(`by-${this.order}`, HTMLElement).removeAttribute('aria-sort');
        byId(`by-${order}`, HTMLElement).setAttribute('aria-sort', 'descending');
        this.order = order;
        this.draw();
      });
    }
    byId('more', HTMLElement).addEventListener('click', () => {
      this.limit += MORE_ROWS;
      this.draw();
    });
  }

  /**
   * @param {Call} zoomed
   * @param {boolean[] | null} matches by function, while searching
   */
  show(zoomed, matches) {
    this.slice = zoomed.slice;
    this.costs = costsOf(zoomed).filter(({id}) => !matches || matches[id]);
    this.limit = FIRST_ROWS;
    byId('top', HTMLElement).classList.toggle('comparison', zoomed.slice.isComparison);
    byId('top-scope', HTMLElement).textContent =
        zoomed.parent ? `in stacks through ${zoomed.shortName}` : '';
    this.draw();
  }

  draw() {
    const {slice, costs, order} = this;
    if (!slice) return;
    const other = order === 'self' ? 'total' : 'self';
    costs.sort(
      (a, b) => sizeOf(b[order]) - sizeOf(a[order]) || sizeOf(b[other]) - sizeOf(a[other]));
    const mostSelf = costs.reduce((most, {self}) => Math.max(most, sizeOf(self)), 0);
    const mostTotal = costs.reduce((most, {total}) => Math.max(most, sizeOf(total)), 0);
    const rows = costs.slice(0, this.limit).map(({id, self, total}) => {
      const [name, module, , kind, shortName] = slice.profile.data.functions[id];
      const button = make('button', {type: 'button', title: name}, shortName || name);
      button.addEventListener('click', () => this.onChoose(name));
      return make('tr', {},
        make('td', {class: 'function'}, button),
        make('td', {class: 'module'},
          make('i', {class: slice.isComparison ? '' : `swatch ${CODE_KINDS[kind]}`}), module),
        amountCell(slice, self, mostSelf), amountCell(slice, total, mostTotal));
    });
    byId('top-rows', HTMLElement).replaceChildren(...rows);
    const more = byId('more', HTMLElement);
    more.hidden = costs.length <= this.limit;
    more.textContent = `Show more of the ${counted(costs.length, 'function')}`;
  }
}
