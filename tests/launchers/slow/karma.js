// Karma in watch mode, with karma-chrome-launcher. It opens a page of its own and not PAGE. The mode is ignored.
const { once } = require('node:events');
const karma = require('karma');
const { chromium, flags, profile, serve } = require('../common');

process.env.CHROME_BIN = chromium;
const settings = {
  basePath: __dirname,
  files: ['karma.page.js'],
  plugins: [require('karma-chrome-launcher')],
  browsers: ['Headless'],
  customLaunchers: { Headless: { base: 'ChromeHeadless', flags, chromeDataDir: profile } },
  hostname: '127.0.0.1',
  listenAddress: '127.0.0.1',
  reporters: [],
  logLevel: karma.constants.LOG_DISABLE,
};

(async () => {
  const config = await karma.config.parseConfig(null, settings, { promiseConfig: true, throwErrors: true });
  const server = new karma.Server(config, (status) => process.exit(status));
  let title;
  server.on('spec_complete', (_browser, result) => (title = result.description));
  const run = async (start) => {
    await Promise.all([once(server, 'run_complete'), start()]);
    return title;
  };
  await run(() => server.start());
  serve({
    endpoint: 'http://127.0.0.1:9222',
    use: () => run(() => server.refreshFiles()),
    // Karma calls back, above, when it has finished cleaning up.
    close: () => new Promise(() => server.stop()),
  });
})();
