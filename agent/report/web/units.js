// The same forms as value_text() in stacks.cc, so that the page agrees with the summary.

/** @typedef {[size: number, name: string][]} Steps */

/** @type {Steps} */
const SIZE_STEPS = [
  [2 ** 40, ' TiB'], [2 ** 30, ' GiB'], [2 ** 20, ' MiB'], [2 ** 10, ' KiB'], [1, ' B'],
];
/** @type {Steps} */
const TIME_STEPS = [[1e9, 's'], [1e6, 'ms'], [1e3, 'us'], [1, 'ns']];
const NANOSECONDS_IN = new Map(
  [['nanoseconds', 1], ['microseconds', 1e3], ['milliseconds', 1e6], ['seconds', 1e9]]);
const HOUR_NS = 3600e9;

/**
 * @param {number} count
 * @returns {string}
 */
function withCommas(count) {
  return count.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ',');
}

/**
 * @param {number} value
 * @param {Steps} steps
 * @returns {string}
 */
function toThreeDigits(value, steps) {
  const [size, name] = steps.find(([least]) => value >= least) || steps[steps.length - 1];
  const count = value / size;
  if (size === 1 || count >= 100) return count.toFixed(0) + name;
  return count.toFixed(count < 10 ? 2 : 1) + name;
}

/**
 * @param {number} value
 * @param {string} unit
 * @returns {string}
 */
export function valueText(value, unit) {
  if (value < 0) return `-${valueText(-value, unit)}`;
  if (unit === 'bytes') return toThreeDigits(value, SIZE_STEPS);
  const factor = NANOSECONDS_IN.get(unit);
  if (!factor) return withCommas(value) + (unit === '' || unit === 'count' ? '' : ` ${unit}`);
  const nanoseconds = value * factor;
  if (nanoseconds >= 10 * HOUR_NS) return `${withCommas(nanoseconds / HOUR_NS)}h`;
  return value === 0 ? '0s' : toThreeDigits(nanoseconds, TIME_STEPS);
}

/**
 * @param {Amount} amount
 * @param {string} unit
 * @returns {string}
 */
export function changeText({now, old}, unit) {
  return (now > old ? '+' : '') + valueText(now - old, unit);
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
export function shareText(part, whole) {
  return whole === 0 ? '-' : `${(100 * part / whole).toFixed(1)}%`;
}

/**
 * @param {number} count
 * @param {string} noun
 * @returns {string}
 */
export function counted(count, noun) {
  return `${withCommas(count)} ${noun}${count === 1 ? '' : 's'}`;
}
