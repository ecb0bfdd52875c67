// TestCafe, in the middle of a test. It opens a page of its own and not PAGE. The mode is ignored.
const path = require('node:path');
const createTestCafe = require('testcafe');
const { chromium, flags, serve } = require('../common');

const silent = () => ({ reportTaskStart() {}, reportFixtureStart() {}, reportTestDone() {}, reportTaskDone() {} });

(async () => {
  const testcafe = await createTestCafe({ hostname: '127.0.0.1' });
  // Only the test itself may use the browser, so it calls this to wait for work.
  let request;
  const started = new Promise((start) => {
    globalThis.nextRequest = () => {
      start();
      return new Promise((resolve) => (request = resolve));
    };
  });
  const finished = testcafe
    .createRunner()
    .src(path.join(__dirname, 'testcafe.fixture.js'))
    .browsers(`chromium:${chromium}:headless ${flags.join(' ')}`)
    .reporter(silent)
    .run();
  await Promise.race([started, finished]);
  // TestCafe would only note a crash as a failure of the test.
  process.removeAllListeners('uncaughtException');
  serve({
    use: () => new Promise((answer) => request(answer)),
    close: async () => {
      request(null);
      await finished;
      await testcafe.close();
    },
  });
})();
