// What the Node launchers share. The protocol is described in tests/src/script.rs.
const readline = require('node:readline');

exports.chromium = process.env.CHROMIUM;
exports.flags = process.env.CHROMIUM_ARGS.split(' ');
exports.page = process.env.PAGE ?? 'data:text/html,<title>hello</title>';
exports.profile = process.env.PROFILE;
exports.headless = !process.env.DISPLAY;
exports.mode = process.argv[2];

exports.serve = ({ endpoint = '-', use, close }) => {
  console.log(`ready ${process.pid} ${endpoint}`);
  const orders = {
    use: async () => console.log(`used ${await use()}`),
    close: async () => {
      await close();
      process.exit(0);
    },
    crash: () => {
      throw new Error('a crash, as ordered');
    },
  };
  const input = readline.createInterface({ input: process.stdin });
  input.on('line', (order) => orders[order]());
  input.on('close', () => process.exit(0));
};
