import {byId, make} from './dom.js';
import {allowedGroups, holdsInAllProfiles, usableIn} from './filters.js';
import {Slice} from './profile.js';

/** @typedef {import('./profile.js').Profile} Profile */

/**
 * @param {Profile} profile
 * @param {Filter[]} filters
 * @returns {string} "200ms of 1.00s"
 */
function totalOf(profile, filters) {
  const {data, groups} = profile;
  if (usableIn(data, filters).length === 0) return data.total;
  const allowed = allowedGroups(data, filters);
  const slice = new Slice(
    profile, data.column, profile.sides(data.column), 'both', (row) => allowed[groups[row]]);
  return `${slice.amountText(slice.total)} of ${data.total}`;
}

/** A tab for each profile, with its total. */
export class Tabs {
  /**
   * @param {Profile[]} profiles
   * @param {(profile: Profile) => void} onChoose
   */
  constructor(profiles, onChoose) {
    this.profiles = profiles;
    this.onChoose = onChoose;
    /** @type {string | null} */
    this.shown = null;
    this.totals = profiles.map(() => make('span', {}));
    this.tabs = profiles.map((profile, index) => {
      const tab = make('button', {'type': 'button', 'role': 'tab', 'aria-controls': 'panel'},
        make('b', {}, profile.data.name), this.totals[index]);
      tab.addEventListener('click', () => onChoose(profile));
      tab.addEventListener('keydown', ({key, altKey}) => {
        if (altKey || (key !== 'ArrowLeft' && key !== 'ArrowRight')) return;
        this.choose((index + (key === 'ArrowRight' ? 1 : profiles.length - 1)) % profiles.length);
      });
      return tab;
    });
    byId('tabs', HTMLElement).append(...this.tabs);
  }

  /** @param {number} index */
  choose(index) {
    if (index >= this.tabs.length) return;
    this.onChoose(this.profiles[index]);
    this.tabs[index].focus();
  }

  /**
   * @param {Profile} selected
   * @param {Filter[]} filters
   */
  show(selected, filters) {
    const isStale = this.shown !== JSON.stringify(filters);
    this.shown = JSON.stringify(filters);
    for (const [index, profile] of this.profiles.entries()) {
      this.tabs[index].setAttribute('aria-selected', String(profile === selected));
      this.tabs[index].tabIndex = profile === selected ? 0 : -1;
      const own = profile === selected ? filters : filters.filter(holdsInAllProfiles);
      if (isStale) this.totals[index].textContent = totalOf(profile, own);
    }
  }
}
