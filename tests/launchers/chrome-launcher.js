// Modes: stay; unref (ends by itself and leaves the browser for later).
const { chromium, flags, mode, page, profile, serve } = require('./common');

(async () => {
  const { launch } = await import('chrome-launcher');
  const chrome = await launch({
    chromePath: chromium,
    chromeFlags: ['--headless', ...flags],
    maxConnectionRetries: 200,
    startingUrl: page,
    userDataDir: profile,
  });
  const endpoint = `http://127.0.0.1:${chrome.port}`;
  if (mode === 'stay') return serve({ endpoint });
  chrome.process.unref();
  console.log(`ready ${process.pid} ${endpoint}`);
})();
