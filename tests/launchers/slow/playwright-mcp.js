// An agent that starts @playwright/mcp and speaks to it over stdio. Modes: isolated, persistent.
// The owner is that server, since it starts the browser. `crash` and the end of input end this client only.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const readline = require('node:readline');
const { chromium, flags, mode, page, profile } = require('../common');

// The server writes its snapshots to the working directory, and names the persistent profile after it.
const cwd = path.join(os.homedir(), `agent-${mode}`);
fs.mkdirSync(cwd, { recursive: true });
const browser = {
  isolated: mode === 'isolated',
  userDataDir: profile,
  launchOptions: { executablePath: chromium, args: flags, headless: true },
};
fs.writeFileSync(path.join(cwd, 'config.json'), JSON.stringify({ browser }));
const program = path.join(__dirname, 'node_modules/.bin/playwright-mcp');
const server = spawn(program, ['--config', 'config.json'], { cwd, stdio: ['pipe', 'pipe', 'inherit'] });

const messages = readline.createInterface({ input: server.stdout })[Symbol.asyncIterator]();
const send = (message) => server.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
let lastId = 0;

async function request(method, params) {
  const id = ++lastId;
  send({ id, method, params });
  for (;;) {
    const message = JSON.parse((await messages.next()).value);
    if (message.id !== id) continue;
    if (message.error || message.result.isError) throw new Error(JSON.stringify(message));
    return message.result;
  }
}

const tool = async (name, args) => (await request('tools/call', { name, arguments: args })).content[0].text;

const orders = {
  use: async () => {
    const answer = await tool('browser_evaluate', { function: '() => document.title' });
    console.log(`used ${JSON.parse(answer.match(/^".*"$/m)[0])}`);
  },
  // The protocol's way to stop a server is to end its input.
  close: async () => {
    server.stdin.end();
    await once(server, 'exit');
    process.exit(0);
  },
  crash: () => {
    throw new Error('a crash, as ordered');
  },
};

(async () => {
  const clientInfo = { name: 'agent', version: '1' };
  await request('initialize', { protocolVersion: '2025-06-18', capabilities: {}, clientInfo });
  send({ method: 'notifications/initialized' });
  await tool('browser_navigate', { url: page });
  console.log(`ready ${server.pid} -`);
  const input = readline.createInterface({ input: process.stdin });
  input.on('line', (order) => orders[order]());
  input.on('close', () => process.exit(0));
})();
