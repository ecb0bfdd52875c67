// A stdio MCP server, which a refresh timer keeps alive after its input ends.
//   --deaf        it ignores SIGTERM
//   --spin        it logs its own errors, and so never rests once stderr is broken
//   --listen      it also serves HTTP on port 7000
//   --open=PATH   it holds that file open
const { McpServer } = require('@modelcontextprotocol/sdk/server/mcp.js');
const { StdioServerTransport } = require('@modelcontextprotocol/sdk/server/stdio.js');
const { parseArgs } = require('util');

const flag = { type: 'boolean' };
const { deaf, spin, listen, open } = parseArgs({
  options: { deaf: flag, spin: flag, listen: flag, open: { type: 'string' } },
}).values;
if (deaf) process.on('SIGTERM', () => {});
if (spin) process.on('uncaughtException', error => process.stderr.write(`${error}\n`));
if (listen) require('http').createServer((_, response) => response.end('hello')).listen(7000, '127.0.0.1');
if (open) require('fs').openSync(open, 'r');
setInterval(() => spin && process.stderr.write('refreshed\n'), 300);

const server = new McpServer({ name: 'notes', version: '1' });
server.registerTool('notes', {}, async () => ({ content: [{ type: 'text', text: 'no notes' }] }));
server.connect(new StdioServerTransport());
