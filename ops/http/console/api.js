// Calls to the server. The token lives in this tab alone, and is never a cookie, so no other site can use it.

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, method = "GET", body = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`.${path}`, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refused(0, "the server can't be reached. Check that `patmd run` is running.");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw new Refused(response.status, said?.error?.message ?? `the server answered ${response.status}`);
}

export const call = async (...parts) => (await request(...parts)).json();

export function query(fields) {
  return new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
}
