// Requests to the server. This module's own URL begins with the token, and so does every route.

const ROOT_URL = new URL("../../", import.meta.url);

export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function getUrl(path) {
  return new URL(path, ROOT_URL).href;
}

export function getImageUrl(id, variant = "thumbnail") {
  return getUrl(`images/${id}/${variant}`);
}

/** Return the JSON response. `body` is a Blob, sent as it is, or a value that is sent as JSON. */
export async function sendRequest(method, path, body) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const response = await fetch(getUrl(`api/${path}`), {
    method,
    headers: isJson ? { "Content-Type": "application/json" } : {},
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new RequestError("The server did not answer.", 0);
  });
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  const detail = content?.detail;
  const message = Array.isArray(detail) ? detail.map((error) => error.msg).join(" ") : detail;
  throw new RequestError(
    message ?? `The server answered with status ${response.status}.`,
    response.status,
  );
}
