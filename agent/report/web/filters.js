import {byId, make} from './dom.js';

/**
 * @param {ProfileData['facets'][number]} facet
 * @returns {HTMLSelectElement} each option's value lists the indexes of the values that it allows
 */
function menuOf({key, values}) {
  /** @type {Map<string, number[]>} */
  const byName = new Map();
  for (const [index, [name]] of values.entries()) {
    const indexes = byName.get(name) || [];
    indexes.push(index);
    byName.set(name, indexes);
  }
  const menu = make('select', {name: key}, make('option', {value: ''}, 'all'));
  /** @type {(indexes: number[], text: string) => void} */
  const offer = (indexes, text) => menu.append(make('option', {value: indexes.join()}, text));
  for (const [name, indexes] of [...byName].sort(([a], [b]) => a.localeCompare(b))) {
    if (indexes.length > 1) offer(indexes, `${name || '(none)'} \u00d7 ${indexes.length}`);
    for (const index of indexes.sort((a, b) => Number(values[a][1]) - Number(values[b][1]))) {
      offer([index], `${name} ${values[index][1]}`.trim() || '(none)');
    }
  }
  return menu;
}

/** A menu for each label of a profile. */
export class Filters {
  /** @param {ProfileData} data */
  constructor(data) {
    this.groups = data.groups;
    this.menus = data.facets.map(menuOf);
    byId('filters', HTMLElement).replaceChildren(
      ...this.menus.map((menu) => make('label', {}, menu.name, menu)));
  }

  /** @returns {boolean[]} by group */
  allowedGroups() {
    const chosen = this.menus.map(({value}) => value && new Set(value.split(',').map(Number)));
    return this.groups.map((group) => chosen.every((set, facet) => !set || set.has(group[facet])));
  }
}
