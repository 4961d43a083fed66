// Requests to the server, and pictures, for both pages.
const TIMEOUT_MS = 15_000;
const PICTURE_REQUESTS = 3; // a browser opens six connections to a host, and answers must never wait for pictures

// The token arrives after the # of the printed link. It is kept, so that links within a page need not carry it.
function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) localStorage.setItem("relgauge-token", given);
  return localStorage.getItem("relgauge-token");
}

// The request may or may not have reached the server.
export class NoReply extends Error {}

async function request(action, body, read) {
  let response, reply;
  try {
    response = await fetch(action, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token() && { Authorization: `Bearer ${token()}` }) },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    reply = await (response.ok ? read(response) : response.json());
  } catch {
    throw new NoReply("the server does not answer");
  }
  if (!response.ok) throw Object.assign(new Error(reply.error), { reply });
  return reply;
}

export const post = (action, body = {}) => request(action, body, (response) => response.json());

const waiting = [];
let active = 0;

// Resolves to a decoded image, or to nothing once `isWanted` turns false. A slow picture goes to the back of the line.
export async function loadPicture(body, isWanted) {
  for (;;) {
    if (active < PICTURE_REQUESTS) active++;
    else await new Promise((resolve) => waiting.push(resolve));
    let blob;
    try {
      if (!isWanted()) return;
      blob = await request("picture", body, (response) => response.status === 200 && response.blob());
    } finally {
      if (waiting.length) waiting.shift()();
      else active--;
    }
    if (!blob) continue;
    const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
    await image.decode();
    URL.revokeObjectURL(image.src);
    return image;
  }
}

export const $ = (id) => document.getElementById(id);

// Users' text only ever goes into textContent.
export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;
