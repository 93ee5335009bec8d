import {Call} from './call_tree.js';
import {captionOf, cutsOf, matchesText} from './captions.js';
import {byId, make, setPressed} from './dom.js';
import {FilterMenus, allowedGroups, holdsInAllProfiles, usableIn} from './filters.js';
import {FlameGraph} from './flame_graph.js';
import {Profile, Slice} from './profile.js';
import {Tabs} from './tabs.js';
import {Timeline} from './timeline.js';
import {TopTable} from './top_table.js';
import {View} from './view.js';

/** Each button that stays pressed, and its setting. */
const SWITCHES = /** @type {const} */ (
  [['only-matches', 'only'], ['invert', 'invert'], ['all-functions', 'all']]);

/** The controls change the view, and all that is shown is drawn from it. */
export class Explorer {
  /** @param {ProfileData[]} profiles at least one */
  constructor(profiles) {
    /** @type {(changes: ViewChanges) => void} */
    const change = (changes) => this.change(changes);
    this.profiles = profiles.map((data) => new Profile(data));
    this.first = this.profiles.find(({data}) => data.stacks.length > 0) || this.profiles[0];
    this.profile = this.first;
    this.view = View.fromAddress();
    this.isTyping = false;
    this.search = byId('search', HTMLInputElement);
    this.column = byId('column', HTMLSelectElement);
    this.widthRule = byId('width-rule', HTMLSelectElement);
    this.tabs = new Tabs(this.profiles, (profile) => change(this.changesToOpen(profile)));
    this.flame = new FlameGraph((call) => change({zoom: call.address}));
    this.table = new TopTable((order) => change({order: order === 'total' && order}), (name) =>
      change({search: this.view.get('search') !== `"${name}"` && `"${name}"`}));
    const past = this.profiles.find(({data}) => data.timeline);
    this.timeline = past && past.data.timeline && new Timeline(
      past.data.timeline, (changes) => change({...this.changesToOpen(past), ...changes}));
    /** @type {FilterMenus | null} */
    this.menus = null;
    /** @type {{query: string, root: Call} | null} kept while only the zoom changes */
    this.tree = null;
    /** @type {Call | null} */
    this.zoomed = null;
    /** @type {boolean[] | null} by function, while searching */
    this.matches = null;
    this.searchFault = '';
    this.listen();
    this.draw();
    if (this.view.query) byId('profiles', HTMLElement).scrollIntoView();
  }

  listen() {
    const {search, column, widthRule} = this;
    // Back undoes a whole search, and not each letter of it.
    search.addEventListener('input', () => {
      this.change({search: search.value}, !this.isTyping);
      this.isTyping = true;
    });
    search.addEventListener('change', () => { this.isTyping = false; });
    column.addEventListener('change', () => this.change(
      {value: column.selectedIndex !== this.profile.data.column && column.value}));
    widthRule.addEventListener('change', () =>
      this.change({width: widthRule.value !== 'both' && widthRule.value}));
    for (const [id, setting] of SWITCHES) {
      byId(id, HTMLElement).addEventListener('click', () =>
        this.change({[setting]: !this.view.has(setting), ...setting === 'invert' && {zoom: ''}}));
    }
    byId('reset', HTMLElement).addEventListener('click', () => this.go(this.view.reset));
    for (const link of document.querySelectorAll('a.graph-link')) {
      link.addEventListener('click', (event) => this.onLink(/** @type {MouseEvent} */ (event)));
    }
    document.addEventListener('keydown', (event) => this.onShortcut(event));
    window.addEventListener('popstate', () => this.show(View.fromAddress()));
  }

  /** @param {MouseEvent} event */
  onLink(event) {
    const link = event.currentTarget;
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) {
      return;
    }
    event.preventDefault();
    this.go(new View(link.hash.slice(1)));
    byId('profiles', HTMLElement).scrollIntoView();
    this.flame.element.focus({preventScroll: true});
    this.flame.revealCursor();
  }

  /** @param {KeyboardEvent} event */
  onShortcut(event) {
    const {target, key} = event;
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey) return;
    const isInField = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
    if (isInField && !(key === 'Escape' && target.closest('#panel'))) return;
    if (key === 'Escape') this.go(this.view.reset);
    else if (key === '/') this.search.focus();
    else if (key === 'i') byId('invert', HTMLElement).click();
    else if (/^[1-9]$/.test(key)) this.tabs.choose(Number(key) - 1);
    else return;
    event.preventDefault();
  }

  /**
   * @param {Profile} profile
   * @returns {ViewChanges} the search stays, and the filters that mean the same there
   */
  changesToOpen(profile) {
    if (profile === this.profile) return {};
    const filters = this.view.filters.filter(holdsInAllProfiles);
    return {profile: profile !== this.first && profile.data.name, value: '', zoom: '', filters};
  }

  /**
   * The zoom stays, as far as its path still exists.
   * @param {ViewChanges} changes
   * @param {boolean} isNewStep
   */
  change(changes, isNewStep = true) {
    this.go(this.view.with({zoom: this.zoomed ? this.zoomed.address : '', ...changes}), isNewStep);
  }

  /**
   * @param {View} view
   * @param {boolean} isNewStep
   */
  go(view, isNewStep = true) {
    if (view.query !== this.view.query) view.toAddress(isNewStep);
    this.show(view);
  }

  /** @param {View} view */
  show(view) {
    const panel = byId('panel', HTMLElement);
    const hadFocus = panel.contains(document.activeElement);
    this.view = view;
    this.isTyping = false;
    this.draw();
    // The control that had the keyboard may be gone.
    const {activeElement} = document;
    if (hadFocus && !(activeElement && panel.contains(activeElement) &&
        activeElement.getClientRects().length > 0)) {
      (byId('graph', HTMLElement).hidden ? this.search : this.flame.element)
        .focus({preventScroll: true});
    }
  }

  draw() {
    const {view} = this;
    this.profile = this.profiles.find(({data}) => data.name === view.get('profile')) || this.first;
    this.drawControls();
    const {query} = view.with({zoom: '', order: '', all: ''});
    if (!this.tree || this.tree.query !== query) this.tree = {query, root: this.growTree()};
    const {matches, tree: {root}} = this;
    const zoomed = matches && view.get('zoom') === 'matches'
      ? root.towards(matches) : root.at(view.get('zoom'));
    this.zoomed = zoomed;
    byId('matches', HTMLElement).textContent =
        matches ? matchesText(root, zoomed, matches) : this.searchFault;
    byId('only-matches', HTMLElement).hidden = !matches;
    byId('graph', HTMLElement).hidden = root.width === 0;
    byId('empty', HTMLElement).textContent = root.width > 0 ? '' : this.whyEmpty();
    if (root.width === 0) return;
    this.flame.show(zoomed, matches);
    this.table.show(zoomed, matches, view.has('order') ? 'total' : 'self', view.has('all'));
  }

  drawControls() {
    const {view, profile, profile: {data}} = this;
    if (!this.menus || this.menus.data !== data) {
      /** @type {FilterMenus} */
      const menus = new FilterMenus(data, (filter) =>
        this.change({filters: menus.filtersAfter(this.view.filters, filter)}));
      this.menus = menus;
      this.column.replaceChildren(...data.columns.map(({type}) => make('option', {}, type)));
    }
    this.menus.show(view.filters);
    this.tabs.show(profile, view.filters);
    if (this.timeline) this.timeline.show(view.get('range'), view.has('compare'));
    const column = data.columns.findIndex(({type}) => type === view.get('value'));
    this.column.selectedIndex = column >= 0 ? column : data.column;
    this.widthRule.value = ['new', 'old'].includes(view.get('width')) ? view.get('width') : 'both';
    if (this.search.value !== view.get('search')) this.search.value = view.get('search');
    for (const [id, setting] of SWITCHES) setPressed(byId(id, HTMLElement), view.has(setting));
    byId('panel', HTMLElement).setAttribute('aria-label', data.name);
    byId('panel', HTMLElement).classList.toggle('only-matches', view.has('only'));
    byId('column-label', HTMLElement).hidden = data.columns.length < 2;
    byId('cuts', HTMLElement).textContent = cutsOf(data, view.filters);
    byId('reset', HTMLElement).hidden = view.query === view.reset.query;
  }

  findMatches() {
    const query = this.view.get('search').trim();
    [this.matches, this.searchFault] = [null, ''];
    try {
      if (query) this.matches = this.profile.search(query);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.searchFault = 'not a valid regular expression';
    }
  }

  /** @returns {Call} the root of the stacks that the filters and the search leave */
  growTree() {
    this.findMatches();
    const {view, profile, matches} = this;
    const filters = usableIn(profile.data, view.filters);
    const allowed = allowedGroups(profile.data, filters);
    const rule = /** @type {WidthRule} */ (this.widthRule.value);
    const column = this.column.selectedIndex;
    const timeline = profile.data.timeline && this.timeline;
    const range = timeline && timeline.sides(column, profile.groups.length);
    const slice = new Slice(
      profile, column, range || profile.sides(column), rule, (row) => allowed[profile.groups[row]]);
    byId('panel', HTMLElement).classList.toggle('comparison', slice.isComparison);
    byId('about', HTMLElement).textContent =
        captionOf(slice, filters, (range || profile.data).about);
    const rows = matches && view.has('only')
      ? slice.rows.filter((row) => profile.hasAny(row, matches)) : slice.rows;
    return new Call(slice, view.has('invert'), null, -1, rows);
  }

  /** @returns {string} */
  whyEmpty() {
    const {groups, data} = this.profile;
    if (groups.length === 0) return 'This profile was collected, and recorded nothing.';
    if (!this.matches || !this.view.has('only')) {
      return 'Nothing is recorded for this choice of value and filters.';
    }
    return `No stack matches${data.pruned > 0 ? ', unless it is among the pruned ones' : ''}.`;
  }
}
