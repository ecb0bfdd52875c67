// owner.js COMMAND...: starts a child on Node's default pipes, gives it a line, and stays.
const [command, ...args] = process.argv.slice(2);
const child = require('child_process').spawn(command, args);
child.stdin.write('a frame\n');
for (const stream of [child.stdout, child.stderr]) stream.on('data', text => process.stdout.write(text));
setInterval(() => {}, 1000);
