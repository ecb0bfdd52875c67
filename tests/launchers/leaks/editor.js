// Starts Pyright as VS Code does, on an IPC channel, and gives it no pid to watch. Pyright would exit once the channel
// closes, so a preloaded timer stands for a plugin that keeps it alive.
const { fork } = require('child_process');

const options = { silent: true, execArgv: ['--import', 'data:text/javascript,setInterval(()=>{},1000)'] };
const server = fork('node_modules/.bin/pyright-langserver', ['--node-ipc'], options);
const params = { processId: null, rootUri: `file://${process.cwd()}`, capabilities: {} };
server.send({ jsonrpc: '2.0', id: 1, method: 'initialize', params });
server.on('message', message => {
  if (message.id !== 1 || !message.result) return;
  server.send({ jsonrpc: '2.0', method: 'initialized', params: {} });
  console.log('ready');
});
