// Modes: port, pipe, firefox; disconnect (lets go of the browser); hand-off (also keeps Puppeteer from killing it).
const puppeteer = require('puppeteer-core');
const { chromium, flags, headless, mode, page, profile, serve } = require('./common');

(async () => {
  const browser = await puppeteer.launch({
    timeout: 0,
    headless,
    userDataDir: profile,
    ...(mode === 'firefox'
      ? { browser: 'firefox', executablePath: '/usr/bin/firefox-esr' }
      : { executablePath: chromium, args: flags, pipe: mode === 'pipe' }),
  });
  const [tab] = await browser.pages();
  await tab.goto(page);
  const endpoint = browser.wsEndpoint() || undefined;
  if (mode === 'disconnect' || mode === 'hand-off') await browser.disconnect();
  if (mode === 'hand-off') process.removeAllListeners('exit');
  serve({ endpoint, use: () => tab.title(), close: () => browser.close() });
})();
