// mcp_client.js COMMAND...: talks to a stdio server through the official SDK.
// On SIGUSR1 it calls a tool, on SIGHUP it closes the server as the SDK does, and on SIGUSR2 it exits with status 0.
const { Client } = require('@modelcontextprotocol/sdk/client/index.js');
const { StdioClientTransport } = require('@modelcontextprotocol/sdk/client/stdio.js');

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: 'agent', version: '1' });
process.on('SIGUSR1', () => client.callTool({ name: 'notes' }).then(result => console.log(result.content[0].text)));
process.on('SIGHUP', () => client.close());
process.on('SIGUSR2', () => process.exit(0));
setInterval(() => {}, 1000);
(async () => {
  await client.connect(new StdioClientTransport({ command, args, stderr: 'pipe' }));
  await client.listTools();
  console.log('ready');
})();
