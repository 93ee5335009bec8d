/* eslint-env node */
let sink = 0;

function burnLeaf(rounds) {
  for (let round = 0; round < rounds; ++round) sink = (sink * 31 + round) | 0;
}

function burnMiddle() {
  burnLeaf(100000);
  return JSON.stringify({ sink });
}

function tick() {
  for (let count = 0; count < 20; ++count) burnMiddle();
  setImmediate(tick);
}

tick();
setTimeout(() => console.log('ready'), 300);
