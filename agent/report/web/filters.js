import {byId, make} from './dom.js';

/**
 * Other labels, such as "state", mean one thing in one profile and another in the next.
 * @param {Filter} filter
 * @returns {boolean}
 */
export function holdsInAllProfiles({key}) {
  return ['host', 'process', 'thread'].includes(key);
}

/**
 * @param {Filter} filter
 * @returns {string} "mailer 20"
 */
function choiceText({name, id}) {
  return [name, id].filter(Boolean).join(' ') || '(none)';
}

/**
 * @param {Filter[]} filters
 * @returns {string} "process mailer 20, state running"
 */
export function filtersText(filters) {
  return filters.map((filter) => `${filter.key} ${choiceText(filter)}`).join(', ');
}

/**
 * @param {ProfileData} data
 * @param {Filter[]} filters
 * @returns {Filter[]} those by a label that the profile has
 */
export function usableIn({facets}, filters) {
  return filters.filter((filter) => facets.some(({key}) => key === filter.key));
}

/**
 * @param {ProfileData} data
 * @param {Filter[]} filters
 * @returns {boolean[]} by group
 */
export function allowedGroups({facets, groups}, filters) {
  const allowed = facets.map(({key, values}) => {
    const {name = null, id = null} = filters.find((filter) => filter.key === key) || {};
    return values.map((value) =>
      (name === null || name === value[0]) && (id === null || id === value[1]));
  });
  return groups.map((group) => group.every((value, facet) => allowed[facet][value]));
}

/**
 * @param {ProfileData} data
 * @param {number} facet
 * @param {Filter[]} filters
 * @returns {[text: string, filter: Filter][]} the values that the menus before this one leave
 */
function choicesFor(data, facet, filters) {
  const {key, values} = data.facets[facet];
  const earlier = usableIn({...data, facets: data.facets.slice(0, facet)}, filters);
  const allowed = allowedGroups(data, earlier);
  const left = new Set(data.groups.filter((_, at) => allowed[at]).map((group) => group[facet]));
  /** @type {Map<string, string[]>} */
  const idsByName = new Map();
  for (const index of left) {
    const [name, id] = values[index];
    const ids = idsByName.get(name) || [];
    ids.push(id);
    idsByName.set(name, ids);
  }
  /** @type {[string, Filter][]} */
  const choices = [['all', {key, name: null, id: null}]];
  for (const [name, ids] of [...idsByName].sort(([a], [b]) => a.localeCompare(b))) {
    if (ids.length > 1) {
      choices.push([`${name || '(none)'} \u00d7 ${ids.length}`, {key, name, id: null}]);
    }
    for (const id of ids.sort((a, b) => Number(a) - Number(b))) {
      const filter = {key, name, id: id || null};
      choices.push([choiceText(filter), filter]);
    }
  }
  return choices;
}

/** A menu for each label of a profile. */
export class FilterMenus {
  /**
   * @param {ProfileData} data
   * @param {(filter: Filter) => void} onChoose
   */
  constructor(data, onChoose) {
    this.data = data;
    /** @type {Filter[][]} by menu and option */
    this.offered = [];
    /** @type {string | null} */
    this.shown = null;
    this.menus = data.facets.map(({key}, facet) => {
      const menu = make('select', {name: key});
      menu.addEventListener('change', () => onChoose(this.offered[facet][menu.selectedIndex]));
      return menu;
    });
    this.labels = this.menus.map((menu) => make('label', {}, menu.name, menu));
    byId('filters', HTMLElement).replaceChildren(...this.labels);
  }

  /** @param {Filter[]} filters */
  show(filters) {
    if (this.shown === JSON.stringify(filters)) return;
    this.shown = JSON.stringify(filters);
    for (const [facet, menu] of this.menus.entries()) {
      const choices = choicesFor(this.data, facet, filters);
      const chosen = filters.find(({key}) => key === menu.name);
      let index = !chosen ? 0 : choices.findIndex(([, {name, id}]) =>
        id === chosen.id && (chosen.name === null || name === chosen.name));
      // A choice made in another profile shows even if this one has nothing for it.
      if (chosen && index < 0) index = choices.push([choiceText(chosen), chosen]) - 1;
      this.offered[facet] = choices.map(([, filter]) => filter);
      menu.replaceChildren(...choices.map(([text]) => make('option', {}, text)));
      menu.selectedIndex = index;
      this.labels[facet].hidden = !chosen && this.data.facets[facet].values.length < 2;
    }
  }

  /**
   * @param {Filter[]} filters
   * @param {Filter} choice
   * @returns {Filter[]} with that choice, and without those of later menus that it rules out
   */
  filtersAfter(filters, choice) {
    const {data} = this;
    const place = (/** @type {Filter} */ {key}) => data.facets.findIndex((one) => one.key === key);
    const kept = [...filters.filter((filter) => place(filter) < place(choice)), choice];
    for (const later of filters.filter((filter) => place(filter) > place(choice))) {
      if (allowedGroups(data, [...kept, later]).includes(true)) kept.push(later);
    }
    return kept;
  }
}
