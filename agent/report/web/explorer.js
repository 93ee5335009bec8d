import {Call} from './call_tree.js';
import {byId, isPressed, latch, make} from './dom.js';
import {Filters} from './filters.js';
import {FlameGraph} from './flame_graph.js';
import {Profile, Slice} from './profile.js';
import {Timeline} from './timeline.js';
import {TopTable} from './top_table.js';
import {counted} from './units.js';

/**
 * @param {ProfileData} data
 * @returns {string}
 */
function cutsOf({pruned, unfiltered}) {
  return [
    pruned > 0 && `To keep this page small, [pruned] stands for ${counted(pruned, 'stack')}, ` +
        'the lightest. The total is exact, and the profile in the bundle is whole.',
    unfiltered.length > 0 && `Too many values to filter by: ${unfiltered.join(', ')}.`,
  ].filter(Boolean).join(' ');
}

/** The tabs and the controls, and what they make the flame graph and the table show. */
export class Explorer {
  /** @param {ProfileData[]} profiles at least one */
  constructor(profiles) {
    this.profiles = profiles;
    this.search = byId('search', HTMLInputElement);
    this.column = byId('column', HTMLSelectElement);
    this.widthRule = byId('width-rule', HTMLSelectElement);
    this.invert = byId('invert', HTMLElement);
    this.onlyMatches = byId('only-matches', HTMLElement);
    this.flame = new FlameGraph((call) => this.zoom(call));
    this.table = new TopTable((name) => {
      this.search.value = this.search.value === `"${name}"` ? '' : `"${name}"`;
      this.update();
      this.search.focus();
    });
    this.tabs = profiles.map(({name, total}) => make('button',
      {'type': 'button', 'role': 'tab', 'aria-controls': 'panel'},
      make('b', {}, name), make('span', {}, total)));
    byId('tabs', HTMLElement).append(...this.tabs);
    /** @type {Call | null} */
    this.zoomed = null;
    /** @type {boolean[] | null} */
    this.matches = null;

    const history = profiles.findIndex((data) => data.timeline);
    const timeline = history >= 0 && profiles[history].timeline;
    this.timeline = timeline && new Timeline(timeline, () => {
      if (this.profile.data === profiles[history]) this.update();
      else this.open(history);
    });

    const first = Math.max(0, profiles.findIndex(({stacks}) => stacks.length > 0));
    this.profile = new Profile(profiles[first]);
    this.filters = new Filters(profiles[first]);
    this.listen();
    this.open(first);
  }

  listen() {
    const update = () => this.update();
    for (const [index, tab] of this.tabs.entries()) {
      tab.addEventListener('click', () => this.open(index));
      tab.addEventListener('keydown', (event) => {
        if (event.key !== 'ArrowLeft' && event.key !== 'ArrowRight') return;
        const step = event.key === 'ArrowRight' ? 1 : this.tabs.length - 1;
        this.chooseTab((index + step) % this.tabs.length);
      });
    }
    this.search.addEventListener('input', update);
    for (const id of ['column', 'width-rule', 'filters']) {
      byId(id, HTMLElement).addEventListener('change', update);
    }
    latch(this.onlyMatches, update);
    latch(this.invert, () => {
      this.zoomed = null;
      this.update();
    });
    byId('reset', HTMLElement).addEventListener('click', () => {
      if (this.zoomed) this.zoom(this.zoomed.path[0]);
      this.flame.element.focus();
    });
    document.addEventListener('keydown', (event) => this.onShortcut(event));
  }

  /** @param {KeyboardEvent} event */
  onShortcut(event) {
    const {target} = event;
    const isTyping = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
    if (isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === '/') this.search.focus();
    else if (event.key === 'i') this.invert.click();
    else if (/^[1-9]$/.test(event.key)) this.chooseTab(Number(event.key) - 1);
    else return;
    event.preventDefault();
  }

  /** @param {number} index */
  chooseTab(index) {
    if (index >= this.tabs.length) return;
    this.open(index);
    this.tabs[index].focus();
  }

  /** @param {number} index */
  open(index) {
    const data = this.profiles[index];
    if (data !== this.profile.data) {
      this.profile = new Profile(data);
      this.filters = new Filters(data);
    }
    for (const [other, tab] of this.tabs.entries()) {
      tab.setAttribute('aria-selected', String(other === index));
      tab.tabIndex = other === index ? 0 : -1;
    }
    this.column.replaceChildren(...data.columns.map(({type}) => make('option', {}, type)));
    this.column.selectedIndex = data.column;
    byId('panel', HTMLElement).setAttribute('aria-label', data.name);
    byId('column-label', HTMLElement).hidden = data.columns.length < 2;
    byId('cuts', HTMLElement).textContent = cutsOf(data);
    const [tab, tabs] = [this.tabs[index], byId('tabs', HTMLElement)];
    tabs.scrollLeft += tab.getBoundingClientRect().left - tabs.getBoundingClientRect().left -
        (tabs.clientWidth - tab.offsetWidth) / 2;
    this.zoomed = null;
    this.update();
  }

  /** @returns {string} what is wrong with the query, if anything */
  findMatches() {
    this.matches = null;
    try {
      if (this.search.value) this.matches = this.profile.search(this.search.value);
      return '';
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      return 'not a valid regular expression';
    }
  }

  /** After any change of a control. The zoom stays, as far as its path still exists. */
  update() {
    const fault = this.findMatches();
    const {profile, matches} = this;
    const allowed = this.filters.allowedGroups();
    const rule = /** @type {WidthRule} */ (this.widthRule.value);
    const column = this.column.selectedIndex;
    const timeline = profile.data.timeline && this.timeline;
    const range = timeline && timeline.sides(column, profile.groups.length);
    const slice = new Slice(
      profile, column, range || profile.sides(column), rule, (row) => allowed[profile.groups[row]]);
    byId('panel', HTMLElement).classList.toggle('comparison', slice.isComparison);
    byId('about', HTMLElement).textContent = (range || profile.data).about;
    const matching = matches ? slice.rows.filter((row) => profile.hasAny(row, matches)) : [];
    const found =
        matching.length > 0 ? `Matches: ${slice.describe(slice.sum(matching))}` : 'No match';
    byId('matches', HTMLElement).textContent = matches ? found : fault;
    this.onlyMatches.hidden = !matches;

    const rows = matches && isPressed(this.onlyMatches) ? matching : slice.rows;
    const root = new Call(slice, isPressed(this.invert), null, -1, rows);
    byId('graph', HTMLElement).hidden = root.width === 0;
    byId('empty', HTMLElement).textContent = root.width > 0 ? '' : this.whyEmpty();
    this.zoom(this.zoomed ? root.follow(this.zoomed) : root);
  }

  /** @returns {string} */
  whyEmpty() {
    return this.profile.groups.length === 0
      ? 'This profile was collected, and recorded nothing.'
      : 'Nothing is recorded for this choice of value and filters.';
  }

  /** @param {Call} call */
  zoom(call) {
    this.zoomed = call;
    byId('reset', HTMLElement).hidden = !call.parent;
    if (call.width === 0) return;
    this.flame.show(call, this.matches);
    this.table.show(call, this.matches);
  }
}
