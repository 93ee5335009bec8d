import {byId, make} from './dom.js';
import {CODE_KINDS} from './profile.js';
import {changeText, counted, shareText, valueText} from './units.js';

/** @typedef {import('./call_tree.js').Call} Call */
/** @typedef {import('./profile.js').Slice} Slice */
/** @typedef {{id: number, self: Amount, total: Amount}} Cost */
/** @typedef {'self' | 'total'} Order */

const ORDERS = /** @type {const} */ (['self', 'total']);
const FIRST_ROWS = 10;
const MORE_ROWS = 100;

/**
 * @param {Call} call
 * @param {boolean} isByLeaf whether a stack's own cost is its leaf's, or else its site's
 * @returns {Cost[]} of each function in the stacks that pass through it
 */
function costsOf({slice, rows}, isByLeaf) {
  const {data, starts, frames} = slice.profile;
  const costs =
      data.functions.map((_, id) => ({id, self: {now: 0, old: 0}, total: {now: 0, old: 0}}));
  const lastRow = new Int32Array(costs.length).fill(-1);
  for (const row of rows) {
    const [now, old] = [slice.now[row], slice.old[row]];
    const {self} = costs[isByLeaf ? frames[starts[row + 1] - 1] : data.sites[row]];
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
  /**
   * @param {(order: Order) => void} onOrder
   * @param {(name: string) => void} onChoose
   */
  constructor(onOrder, onChoose) {
    this.onChoose = onChoose;
    /** @type {Order} */
    this.order = 'self';
    this.limit = FIRST_ROWS;
    /** @type {Cost[]} */
    this.costs = [];
    /** @type {Slice | null} */
    this.slice = null;
    /** @type {Map<number, HTMLElement>} by function, in the rows' order */
    this.buttons = new Map();
    for (const order of ORDERS) {
      byId(`by-${order}`, HTMLElement).addEventListener('click', () => onOrder(order));
    }
    byId('more', HTMLElement).addEventListener('click', () => {
      const firstNew = this.limit;
      this.limit += MORE_ROWS;
      this.draw();
      [...this.buttons.values()][firstNew].focus();
    });
  }

  /**
   * @param {Call} zoomed
   * @param {boolean[] | null} matches by function, while searching
   * @param {Order} order
   * @param {boolean} showsAll whether the runtime and the kernel have rows of their own
   */
  show(zoomed, matches, order, showsAll) {
    const {functions} = zoomed.slice.profile.data;
    /** @type {(cost: Cost) => boolean} */
    const isOwn = ({id, self}) =>
      functions[id][3] <= CODE_KINDS.indexOf('library') || self.now !== 0 || self.old !== 0;
    this.slice = zoomed.slice;
    this.costs = costsOf(zoomed, showsAll).filter(
      (cost) => matches ? matches[cost.id] : showsAll || isOwn(cost));
    this.order = order;
    this.limit = FIRST_ROWS;
    for (const each of ORDERS) {
      const sort = each === order ? 'descending' : 'none';
      byId(`by-${each}`, HTMLElement).setAttribute('aria-sort', sort);
    }
    byId('top', HTMLElement).classList.toggle('comparison', zoomed.slice.isComparison);
    byId('top', HTMLElement).classList.toggle('all', showsAll);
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
    const [focused] = [...this.buttons].find(([, each]) => each === document.activeElement) || [-1];
    this.buttons.clear();
    const rows = costs.slice(0, this.limit).map(({id, self, total}) => {
      const [name, module, , kind, shortName] = slice.profile.data.functions[id];
      const button = make('button', {type: 'button', title: name}, shortName || name);
      button.addEventListener('click', () => this.onChoose(shortName || name));
      this.buttons.set(id, button);
      return make('tr', {},
        make('td', {class: 'function'}, button),
        make('td', {class: 'module'},
          make('i', {class: slice.isComparison ? '' : `swatch ${CODE_KINDS[kind]}`}), module),
        amountCell(slice, self, mostSelf), amountCell(slice, total, mostTotal));
    });
    byId('top-rows', HTMLElement).replaceChildren(...rows);
    const successor = this.buttons.get(focused);
    if (successor) successor.focus();
    const more = byId('more', HTMLElement);
    more.hidden = costs.length <= this.limit;
    more.textContent = `Show more of the ${counted(costs.length, 'function')}`;
  }
}
