/**
 * @param {string} setting
 * @returns {boolean} as of "by.process=shop" and "id.process=10"
 */
function isOfFilter(setting) {
  return /^(by|id)\./.test(setting);
}

/**
 * All that the reader has chosen, as the page's address holds it after the "#". A setting that is
 * absent has its first value. graph_links.cc writes such addresses too.
 */
export class View {
  /** @param {string} query */
  constructor(query) {
    this.settings = new URLSearchParams(query);
  }

  /**
   * @param {Setting} name
   * @returns {string}
   */
  get(name) {
    return this.settings.get(name) || '';
  }

  /**
   * @param {Setting} name
   * @returns {boolean}
   */
  has(name) {
    return this.get(name) !== '';
  }

  /**
   * @param {ViewChanges} changes
   * @returns {View}
   */
  with({filters, ...changes}) {
    const view = new View(this.query);
    if (filters) view.filters = filters;
    for (const [name, value] of Object.entries(changes)) {
      if (value) view.settings.set(name, value === true ? 'yes' : value);
      else view.settings.delete(name);
    }
    return view;
  }

  /** @returns {View} the first view of the same profile */
  get reset() {
    return new View('').with({profile: this.get('profile')});
  }

  /** @returns {Filter[]} */
  get filters() {
    const {settings} = this;
    const keys = [...settings.keys()].filter(isOfFilter);
    return [...new Set(keys.map((name) => name.slice('by.'.length)))].map(
      (key) => ({key, name: settings.get(`by.${key}`), id: settings.get(`id.${key}`)}));
  }

  /** @param {Filter[]} filters */
  set filters(filters) {
    const {settings} = this;
    for (const name of [...settings.keys()].filter(isOfFilter)) settings.delete(name);
    for (const {key, name, id} of filters) {
      if (name !== null) settings.set(`by.${key}`, name);
      if (id !== null) settings.set(`id.${key}`, id);
    }
  }

  /** @returns {string} */
  get query() {
    this.settings.sort(); // so that equal views have equal addresses
    return this.settings.toString();
  }

  /** @returns {View} */
  static fromAddress() {
    // Without a "=", it names a section.
    return new View(location.hash.includes('=') ? location.hash.slice(1) : '');
  }

  /** @param {boolean} isNewStep whether Back should return to the view before */
  toAddress(isNewStep) {
    try {
      history[isNewStep ? 'pushState' : 'replaceState'](null, '', `#${this.query}`);
    } catch (error) {
      // A ticket system's preview may have no address of its own. The page works without one.
      if (!(error instanceof DOMException)) throw error;
    }
  }
}
