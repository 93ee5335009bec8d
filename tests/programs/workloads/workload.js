// Hot code for the JIT, garbage, worker threads, the thread pool and a child process.
// @ts-check
/* eslint-env node */

const {execFileSync} = require('child_process');
const {promisify} = require('util');
const {Worker, isMainThread, parentPort, workerData} = require('worker_threads');
const zlib = require('zlib');

/** @param {number} rounds @returns {number} */
function churn(rounds) {
  let sum = 0;
  for (let round = 0; round < rounds; ++round) {
    const items = Array.from({length: 200}, (_, key) => ({key, text: `${round}:${key}`}));
    sum += JSON.parse(JSON.stringify(items))[round % 200].text.length;
  }
  return sum;
}

/** @param {number} rounds @returns {Promise<number>} */
function inWorker(rounds) {
  const worker = new Worker(__filename, {workerData: rounds});
  return new Promise((resolve) => worker.on('message', resolve));
}

/** @param {number} scale @returns {Promise<void>} */
async function main(scale) {
  const sums = Promise.all([inWorker(500 * scale), inWorker(700 * scale)]);
  const packed = await Promise.all(
    Array.from({length: 20 * scale}, (_, seed) => promisify(zlib.gzip)(`${seed} `.repeat(50000))));
  console.log(Buffer.concat(packed).length, churn(500 * scale), await sums);
  console.log(execFileSync('sort', {input: 'b\na\n'}).toString());
}

if (isMainThread) main(Number(process.argv[2]));
else if (parentPort) parentPort.postMessage(churn(workerData));
