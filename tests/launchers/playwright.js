// Modes: launch, server.
const playwright = require('playwright-core');
const { chromium, flags, mode, page, profile, serve } = require('./common');

(async () => {
  const options = { executablePath: chromium, args: flags };
  if (mode === 'server') {
    const server = await playwright.chromium.launchServer({ ...options, host: '127.0.0.1' });
    return serve({ endpoint: server.wsEndpoint(), close: () => server.close() });
  }
  const browser = await (profile
    ? playwright.chromium.launchPersistentContext(profile, options)
    : playwright.chromium.launch(options));
  const tab = await browser.newPage();
  await tab.goto(page);
  serve({ use: () => tab.title(), close: () => browser.close() });
})();
