// node visit.js cdp|playwright ENDPOINT: a later client, which prints the title of a page and leaves the browser running.
const { mode, page } = require('./common');

const endpoint = process.argv[3];
const connect = {
  cdp: () => require('puppeteer-core').connect({ [endpoint.startsWith('ws') ? 'browserWSEndpoint' : 'browserURL']: endpoint }),
  playwright: () => require('playwright-core').chromium.connect(endpoint),
};

(async () => {
  const tab = await (await connect[mode]()).newPage();
  await tab.goto(page);
  console.log(await tab.title());
  process.exit(0);
})();
