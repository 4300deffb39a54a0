// A run's items arrive as a script, since a local page cannot fetch. Its name is a hash of what it holds.

const loads = new Map();
const arrived = new Map();
// After a failure, the browser must not answer from its cache.
let retry = "";

function receiveItems(file, items) {
  arrived.set(file, items);
}

// A script that loads without handing over its items, such as a host's error page, has failed too.
function itemsOf({ items_file: file }) {
  if (!loads.has(file)) {
    loads.set(file, new Promise((resolve, reject) => {
      const settle = ({ target }) => {
        target.remove();
        if (arrived.has(file)) return resolve(arrived.get(file));
        loads.delete(file);
        retry = `?retry=${Date.now()}`;
        return reject(new Error(`${file} did not load`));
      };
      document.head.append(html("script", { src: `board-items/${file}${retry}`, load: settle, error: settle }));
    }));
  }
  return loads.get(file);
}
