// The test that testcafe.js runs. It answers requests for the title until there are no more.
fixture('procwarden');

test('takes orders', async (t) => {
  await t.eval(() => (document.title = 'hello'));
  for (let answer; (answer = await globalThis.nextRequest()); ) answer(await t.eval(() => document.title));
});
