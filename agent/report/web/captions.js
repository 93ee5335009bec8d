// The sentences around a graph, which say what it covers.
import {filtersText, usableIn} from './filters.js';
import {counted} from './units.js';

/** @typedef {import('./call_tree.js').Call} Call */
/** @typedef {import('./profile.js').Slice} Slice */

/**
 * @param {Slice} slice
 * @param {Filter[]} filters those that made it
 * @param {string} about the whole profile
 * @returns {string}
 */
export function captionOf(slice, filters, about) {
  if (filters.length === 0) return about;
  const [part, whole] = [slice.total, slice.sum([...slice.now.keys()])].map(
    (amount) => slice.amountText(amount));
  return `only ${filtersText(filters)}: ${part} of ${whole}${about && `. Unfiltered: ${about}`}`;
}

/**
 * @param {ProfileData} data
 * @param {Filter[]} filters
 * @returns {string} how the graph differs from what a reader would expect
 */
export function cutsOf(data, filters) {
  const {pruned, unfiltered, stacks} = data;
  const unused = filters.filter((filter) => usableIn(data, [filter]).length === 0);
  return [
    pruned > 0 && `To keep this page small, [pruned] stands for ${counted(pruned, 'stack')}, ` +
        'the lightest. The total is exact, and the profile in the bundle is whole.',
    unfiltered.length > 0 && `Too many values to filter by: ${unfiltered.join(', ')}.`,
    unused.length > 0 && stacks.length > 0 &&
        `This profile cannot be filtered by ${filtersText(unused)}.`,
  ].filter(Boolean).join(' ');
}

/**
 * @param {Call} root
 * @param {Call} zoomed
 * @param {boolean[]} matches by function
 * @returns {string}
 */
export function matchesText(root, zoomed, matches) {
  const {slice} = root;
  const [all, here] = [root, zoomed].map(
    ({rows}) => rows.filter((row) => slice.profile.hasAny(row, matches)));
  if (all.length === 0) return 'No match';
  const [inAll, inZoom] = [all, here].map((rows) => slice.describe(slice.sum(rows)));
  if (here.length === all.length) return `Matches: ${inAll}`;
  return `${here.length > 0 ? `Matches: ${inZoom}` : 'No match'} in this zoom, ${inAll} in all`;
}
