// Lints a style sheet with css-tree: its syntax, its properties and their values, declarations that
// repeat, and custom properties that are never set or never used.
// Usage: node lint_styles.js FILE
/* eslint-env node */
const css = require('css-tree');
const fs = require('fs');

// css-tree cannot tell what these functions yield.
const OPAQUE_VALUE = /\b(var|light-dark|color-mix|min|max)\(/;

/**
 * @param {string} text
 * @returns {string[]} each as "line: fault"
 */
function faultsOf(text) {
  /** @type {string[]} */
  const faults = [];
  const sheet = css.parse(text, {
    positions: true,
    onParseError: ({line, message}) => faults.push(`${line}: ${message}`),
  });
  css.walk(sheet, {
    visit: 'Rule',
    enter({block}) {
      const seen = new Set();
      for (const {property, value, loc} of block.children.filter((node) => node.property)) {
        const at = `${loc.start.line}: ${property}`;
        if (seen.has(property)) faults.push(`${at} is repeated`);
        seen.add(property);
        if (property.startsWith('--')) {
          if (!new RegExp(`var\\(${property}[,)]`).test(text)) faults.push(`${at} is never used`);
          continue;
        }
        const source = css.generate(value);
        for (const [, name] of source.matchAll(/var\((--[\w-]+)/g)) {
          if (!text.includes(`${name}:`)) faults.push(`${at} uses ${name}, which is never set`);
        }
        const error = css.lexer.checkPropertyName(property) ||
            (!OPAQUE_VALUE.test(source) && css.lexer.matchProperty(property, value).error);
        if (error) faults.push(`${at}: ${error.message}`);
      }
    },
  });
  return faults;
}

const file = process.argv[2];
for (const fault of faultsOf(fs.readFileSync(file, 'utf8'))) {
  console.error(`${file}:${fault}`);
  process.exitCode = 1;
}
