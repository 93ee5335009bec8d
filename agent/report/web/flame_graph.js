import {byId, make} from './dom.js';
import {CODE_KINDS} from './profile.js';
import {counted} from './units.js';

/** @typedef {import('./call_tree.js').Call} Call */

/**
 * A rectangle. It shows `call`, or else those of its children that are `hidden` for want of room.
 * @typedef {{call: Call, hidden: Call[], level: number, left: number, width: number}} Box
 */

const ROW_PX = 22;
const LEAST_BOX_PX = 3;
const LEAST_TEXT_PX = 26;
const LETTER_PX = 7;
const SLIVER_LEVELS = 2.5; // half a row shows that there is more
const MOST_BOXES = 3000;
const MOST_ANIMATED_BOXES = 800;
const MOST_ANCESTORS = 30;
const MOST_LEVELS = 150;
/** How much of the larger side a change must be, for each deeper shade. */
const CHANGE_STEPS = [0.03, 0.15, 0.4, 0.8];

/**
 * @param {Call} zoomed
 * @param {number} leastWidth as a share of the whole
 * @returns {Box[]} level by level, from left to right; too many if it gave up
 */
function layOut(zoomed, leastWidth) {
  const {path} = zoomed;
  path.splice(1, Math.max(0, path.length - MOST_ANCESTORS));
  /** @type {Box[]} */
  const boxes = path.map((call, level) => ({call, hidden: [], level, left: 0, width: 1}));
  for (let next = boxes.length - 1; next < boxes.length && boxes.length <= MOST_BOXES; next++) {
    const box = boxes[next];
    if (box.hidden.length > 0) continue;
    const level = box.level + 1;
    let {left} = box;
    const hidden = [];
    for (const call of box.call.children) {
      const width = call.width / zoomed.width;
      if (width >= leastWidth && level < MOST_LEVELS) {
        boxes.push({call, hidden: [], level, left, width});
        left += width;
      } else if (width > 0) {
        hidden.push(call);
      }
    }
    const width = hidden.reduce((sum, call) => sum + call.width, 0) / zoomed.width;
    if (width > 0) boxes.push({call: box.call, hidden, level, left, width});
  }
  return boxes;
}

/**
 * @param {Box} box
 * @returns {number[]}
 */
function rowsOf({call, hidden}) {
  return hidden.length > 0 ? hidden.flatMap((child) => child.rows) : call.rows;
}

/**
 * @param {Box} box
 * @returns {string}
 */
function titleOf({call, hidden, level}) {
  if (hidden.length === 0) return call.name;
  return level === MOST_LEVELS ? 'deeper frames' : counted(hidden.length, 'narrow frame');
}

/**
 * Neighbours share their namespaces, so where a name must be cut those go first.
 * @param {string} name
 * @param {number} room in pixels
 * @returns {string}
 */
function fitted(name, room) {
  const shorter = name.replace(/^(\w+(<>)?|\(anonymous namespace\))::/, '');
  return name.length * LETTER_PX <= room || shorter === name ? name : fitted(shorter, room);
}

/**
 * @param {Call} call
 * @returns {string} class names
 */
function colorOf({slice, id, rows, name}) {
  if (slice.isComparison) {
    const {now, old} = slice.sum(rows);
    const change = Math.abs(now - old) / Math.max(Math.abs(now), Math.abs(old));
    const shade = CHANGE_STEPS.filter((step) => change >= step).length;
    return shade === 0 ? 'same' : `${now > old ? 'grew' : 'shrank'} by-${shade}`;
  }
  if (id < 0) return 'same';
  let hash = 0;
  for (const letter of name.slice(-16)) hash = (hash * 31 + letter.charCodeAt(0)) % 65521;
  return `${CODE_KINDS[slice.profile.data.functions[id][3]]} shade-${hash % 3}`;
}

/**
 * @param {Box} box
 * @returns {HTMLElement[]}
 */
function detailsOf(box) {
  const {call} = box;
  const {slice} = call;
  const lines = [`Total ${slice.describe(slice.sum(rowsOf(box)))}`];
  let place = box.hidden.length > 0 ? 'Zoom in, or see the table below' : '';
  if (box.hidden.length === 0 && call.id >= 0) {
    const [, module, file] = slice.profile.data.functions[call.id];
    if (!call.isInverted) lines.push(`self ${slice.describe(slice.sum(call.ownRows))}`);
    place = [module, file].filter(Boolean).join(' \u00b7 ');
  }
  const amounts = make('span', {}, lines.join(', '));
  return [make('code', {}, titleOf(box)), amounts, make('small', {}, place)];
}

export class FlameGraph {
  /** @param {(call: Call) => void} onZoom asks for `show` with that call */
  constructor(onZoom) {
    this.onZoom = onZoom;
    this.element = byId('flame', HTMLElement);
    this.tip = byId('tip', HTMLElement);
    /** @type {Call | null} */
    this.zoomed = null;
    /** @type {boolean[] | null} */
    this.matches = null;
    /** @type {Map<EventTarget | null, Box>} */
    this.boxes = new Map();
    /** @type {Map<Call, HTMLElement>} kept between drawings, so that they slide */
    this.frames = new Map();
    /** @type {Box | null} where the keyboard is */
    this.cursor = null;
    this.drawnWidth = 0;

    this.element.addEventListener('click', ({target}) => {
      const box = this.boxes.get(target);
      if (box) onZoom(box.call);
    });
    this.element.addEventListener('keydown', (event) => this.onKey(event));
    this.element.addEventListener('pointermove', (event) => this.point(event));
    this.element.addEventListener('pointerleave', () => { this.tip.hidden = true; });
    window.addEventListener('resize', () => {
      if (this.element.clientWidth === this.drawnWidth) return;
      if (this.zoomed && this.element.clientWidth > 0) this.show(this.zoomed, this.matches);
    });
  }

  /**
   * @param {Call} zoomed
   * @param {boolean[] | null} matches by function, while searching
   */
  show(zoomed, matches) {
    this.zoomed = zoomed;
    this.matches = matches;
    this.drawnWidth = this.element.clientWidth;
    let leastWidth = LEAST_BOX_PX / Math.max(this.drawnWidth, 100);
    let boxes = layOut(zoomed, leastWidth);
    while (boxes.length > MOST_BOXES) boxes = layOut(zoomed, leastWidth *= 2);

    const earlier = this.frames;
    const stale = new Set(this.element.children);
    this.frames = new Map();
    this.boxes = new Map();
    for (const box of boxes) {
      const isCall = box.hidden.length === 0;
      const frame = (isCall && earlier.get(box.call)) || make('div', {role: 'treeitem'});
      this.paint(frame, box, zoomed);
      this.boxes.set(frame, box);
      if (isCall) this.frames.set(box.call, frame);
      if (!stale.delete(frame)) this.element.append(frame);
    }
    for (const frame of stale) frame.remove();
    this.fit(boxes);
    this.element.classList.toggle('searching', matches !== null);
    this.element.classList.toggle('animated', boxes.length <= MOST_ANIMATED_BOXES);
    this.tip.hidden = true;
    this.moveCursor(boxes.find(({call}) => call === zoomed));
  }

  /**
   * A few slivers can be far deeper than all else. They are left to the scroll bar.
   * @param {Box[]} boxes
   */
  fit(boxes) {
    const levels = (/** @type {Box[]} */ some) => Math.max(0, ...some.map(({level}) => level + 1));
    const readable = levels(boxes.filter(({width}) => width * this.drawnWidth >= LEAST_TEXT_PX));
    this.element.style.height = `${levels(boxes) * ROW_PX}px`;
    byId('viewport', HTMLElement).style.setProperty(
      '--readable-height', `${(readable + SLIVER_LEVELS) * ROW_PX}px`);
  }

  /**
   * @param {HTMLElement} frame
   * @param {Box} box
   * @param {Call} zoomed
   */
  paint(frame, box, zoomed) {
    const {call, hidden, level, left, width} = box;
    const {matches} = this;
    const title = titleOf(box);
    frame.className = `frame ${hidden.length > 0 ? 'narrow' : colorOf(call)}`;
    frame.classList.toggle('ancestor', call.depth < zoomed.depth);
    frame.classList.toggle('match',
      matches !== null && hidden.length === 0 && matches[call.id] === true);
    frame.classList.toggle('holds-match', matches !== null && hidden.length > 0 &&
        !call.path.some(({id}) => matches[id]) &&
        rowsOf(box).some((row) => call.slice.profile.hasAny(row, matches)));
    const label = hidden.length === 0 ? call.shortName : title;
    const room = width * this.drawnWidth;
    frame.textContent = room >= LEAST_TEXT_PX ? fitted(label, room) : '';
    frame.setAttribute('aria-label', title);
    frame.setAttribute('aria-level', String(level + 1));
    frame.style.top = `${level * ROW_PX}px`;
    frame.style.left = `${100 * left}%`;
    frame.style.width = `${100 * width}%`;
  }

  /** @param {Box | undefined} box */
  moveCursor(box) {
    const frame = box && this.frames.get(box.call);
    if (!box || !frame) return;
    const before = document.getElementById('cursor');
    if (before) before.removeAttribute('id');
    this.cursor = box;
    frame.id = 'cursor';
    byId('details', HTMLElement).replaceChildren(...detailsOf(box));
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const {cursor, zoomed} = this;
    if (!cursor || !zoomed || event.altKey || event.ctrlKey || event.metaKey) return;
    const calls = [...this.boxes.values()].filter(({hidden}) => hidden.length === 0);
    const [above, peers, below] =
        [-1, 0, 1].map((step) => calls.filter(({level}) => level === cursor.level + step));
    switch (event.key) {
      case 'ArrowUp': this.moveCursor(above.filter(({left}) => left <= cursor.left).pop()); break;
      case 'ArrowDown': this.moveCursor(below.find(({left}) => left === cursor.left)); break;
      case 'ArrowLeft': this.moveCursor(peers[peers.indexOf(cursor) - 1]); break;
      case 'ArrowRight': this.moveCursor(peers[peers.indexOf(cursor) + 1]); break;
      case 'Enter': case ' ': this.onZoom(cursor.call); break;
      case 'Backspace': this.onZoom(zoomed.parent || zoomed); break;
      default: return;
    }
    event.preventDefault();
    this.revealCursor();
  }

  /** The footer, with the cursor's figures, stays in the window and must not cover it. */
  revealCursor() {
    const frame = document.getElementById('cursor');
    if (!frame) return;
    frame.scrollIntoView({block: 'nearest'});
    const footer = byId('figures', HTMLElement).getBoundingClientRect();
    window.scrollBy(0, Math.max(0, frame.getBoundingClientRect().bottom - footer.top));
  }

  /** @param {PointerEvent} event */
  point({target, clientX, clientY, pointerType}) {
    const box = this.boxes.get(target);
    this.tip.hidden = !box || pointerType === 'touch';
    if (!box) return;
    this.tip.replaceChildren(...detailsOf(box));
    const gap = 14;
    const {offsetWidth, offsetHeight} = this.tip;
    const left = Math.min(clientX + gap, document.documentElement.clientWidth - offsetWidth - gap);
    const fitsBelow = clientY + gap + offsetHeight < window.innerHeight;
    const top = fitsBelow ? clientY + gap : clientY - gap - offsetHeight;
    this.tip.style.transform = `translate(${Math.max(0, left)}px, ${top}px)`;
  }
}
