// Cache every file of the app, and serve it cache-first. The export prepends `PRECACHE`.

// Several apps can share an origin, and so its cache storage.
const CACHE_PREFIX = `tellapart ${registration.scope} `;
const CACHE_NAME = CACHE_PREFIX + PRECACHE.version;

async function precacheFiles() {
  const cache = await caches.open(CACHE_NAME);
  // `addAll` is atomic, so after a partial upload the previous version stays in service.
  await cache.addAll([
    ...PRECACHE.files.map((url) => new Request(url, { cache: "reload" })),
    ...PRECACHE.assets.map(({ url, integrity }) => new Request(url, { cache: "no-cache", integrity })),
  ]);
  await skipWaiting();
}

async function deletePreviousCaches() {
  for (const name of await caches.keys()) {
    if (name.startsWith(CACHE_PREFIX) && name !== CACHE_NAME) await caches.delete(name);
  }
  await clients.claim();
}

async function respondFromCache(request) {
  const cache = await caches.open(CACHE_NAME);
  const path = request.url.split(/[?#]/)[0];
  const isAppPage = path === registration.scope || path === `${registration.scope}index.html`;
  const cached = await cache.match(isAppPage ? "index.html" : request, { ignoreVary: true });
  if (!cached) return fetch(request);
  // Some hosts redirect index.html to its directory, and a navigation rejects such a response.
  return cached.redirected ? new Response(cached.body, { headers: cached.headers }) : cached;
}

addEventListener("install", (event) => event.waitUntil(precacheFiles()));
addEventListener("activate", (event) => event.waitUntil(deletePreviousCaches()));
addEventListener("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(respondFromCache(event.request));
});
