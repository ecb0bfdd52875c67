// Runs in the browser that karma.js starts, in place of a test framework. Its one result is the page's title.
document.title = 'hello';
__karma__.start = () => {
  __karma__.info({ total: 1 });
  __karma__.result({ description: document.title, suite: [], log: [], success: true });
  __karma__.complete({});
};
