// A vitest test that waits for something that never comes.
test('hangs', { timeout: 3_600_000 }, () => {
  console.log('ready');
  return new Promise(() => setInterval(() => {}, 1000));
});
