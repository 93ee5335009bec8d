/** @typedef {import('./profile.js').Slice} Slice */

/**
 * A name can be thousands of letters long, and a function's number differs from page to page.
 * @param {string} name
 * @returns {string} its FNV-1a hash
 */
function hashOf(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x1000193);
  return (hash >>> 0).toString(36);
}

/**
 * A node of the call tree. Its children are found when they are first asked for, so the cost of a
 * flame graph follows what is drawn, not the size of the profile.
 */
export class Call {
  /**
   * @param {Slice} slice
   * @param {boolean} isInverted whether the tree grows from the leaves towards their callers
   * @param {Call | null} parent
   * @param {number} id of its function; -1 for the root
   * @param {number[]} rows those whose stacks pass through it
   */
  constructor(slice, isInverted, parent, id, rows) {
    this.slice = slice;
    this.isInverted = isInverted;
    this.parent = parent;
    this.id = id;
    this.rows = rows;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.width = rows.reduce((sum, row) => sum + slice.widths[row], 0);
    /** @type {Call[] | null} */
    this.knownChildren = null;
  }

  /** @returns {string} */
  get name() {
    return this.id < 0 ? 'all' : this.slice.profile.data.functions[this.id][0];
  }

  /** @returns {string} */
  get shortName() {
    return (this.id >= 0 && this.slice.profile.data.functions[this.id][4]) || this.name;
  }

  /** @returns {Call[]} the widest first */
  get children() {
    if (this.knownChildren) return this.knownChildren;
    /** @type {Map<number, number[]>} */
    const byFunction = new Map();
    for (const row of this.rows) {
      const id = this.slice.profile.frameAt(row, this.depth, this.isInverted);
      const rows = byFunction.get(id);
      if (rows) rows.push(row);
      else if (id >= 0) byFunction.set(id, [row]);
    }
    this.knownChildren = [...byFunction]
      .map(([id, rows]) => new Call(this.slice, this.isInverted, this, id, rows))
      .sort((a, b) => b.width - a.width || a.id - b.id);
    return this.knownChildren;
  }

  /** @returns {number[]} the rows whose stacks end here */
  get ownRows() {
    const {profile} = this.slice;
    return this.rows.filter((row) => profile.frameAt(row, this.depth, this.isInverted) < 0);
  }

  /** @returns {Call[]} from the root to this one */
  get path() {
    /** @type {Call[]} */
    const path = [this];
    for (let call = this.parent; call; call = call.parent) path.push(call);
    return path.reverse();
  }

  /** @returns {string} its path, as the page's address has it */
  get address() {
    return this.path.slice(1).map(({name}) => hashOf(name)).join('.');
  }

  /**
   * @param {string} address
   * @returns {Call} the one that is furthest along that path from this root
   */
  at(address) {
    /** @type {Call} */
    let call = this;
    for (const hash of address.split('.')) {
      const child = call.children.find(({name}) => hashOf(name) === hash);
      if (!child || child.width === 0) break;
      call = child;
    }
    return call;
  }

  /**
   * @param {boolean[]} functions
   * @returns {Call} the first of them, or where the ways to them part
   */
  towards(functions) {
    /** @type {Call} */
    let call = this;
    while (!functions[call.id] && call.children.length === 1) [call] = call.children;
    return call;
  }
}
