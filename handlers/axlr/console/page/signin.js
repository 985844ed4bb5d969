// Signing in on `token_listen`, by authorization code and PKCE (RFC 7636).
//
// The access token is kept for this tab, and a refresh token only in memory: a duplicated tab copies the storage, and an
// issuer takes a second use of a refresh token for theft. Neither is ever in a URL or a cookie.

import { me, Refusal, way } from "./api.js";

const PAGE = new URL(".", location.href).href;
const SERVER = new URL("..", PAGE).href;
const ISSUER_MILLISECONDS = 30_000;
let refreshGrant = null;
let renewal = null;

/** `axlrctl console` serves the page at the root. */
export const hosted = location.pathname !== "/";

/** Resolves to whether the tab has a token. On the way back from the issuer it gets one, or throws the reason. */
export async function resumeSignIn() {
  Object.assign(way, {
    verb: (name) => `${SERVER}v1/operations/${name}`,
    events: (sessionId, after) => [`${SERVER}v1/sessions/${sessionId}/events?after=${after}`, "GET"],
    secret: () => sessionStorage.getItem("access"),
    renewed,
    silence: { code: "unreachable", message: "the server cannot be reached" },
  });
  const answer = new URLSearchParams(location.search);
  if (answer.has("state")) await finish(answer);
  else if (signedOut()) forget(); // the page that signed out ran on while this one loaded, and may have stored more
  return way.secret() !== null;
}

export const signedOut = () => sessionStorage.getItem("signed-out") !== null;

/** The issuers at which the page has a client. */
export async function issuers() {
  const { axlr_issuers } = await getJson(`${SERVER}.well-known/oauth-protected-resource`);
  return axlr_issuers.filter((issuer) => issuer.client_id);
}

/** Leaves for the issuer, which sends the browser back to the same place in the console. */
export async function signIn({ issuer, client_id, audience: audiences, scopes }) {
  const found = await getJson(`${issuer.replace(/\/+$/, "")}/.well-known/openid-configuration`);
  const { origin, protocol } = new URL(issuer);
  if (found.issuer !== issuer) throw new Error(`The discovery document of ${issuer} is that of another issuer.`);
  const [target, endpoint] = [new URL(found.authorization_endpoint), new URL(found.token_endpoint)];
  if (endpoint.origin !== origin || ![protocol, "https:"].includes(target.protocol))
    throw new Error(`The console needs the token endpoint on ${origin}, and a sign-in page that is as secure.`);

  const [state, verifier, audience] = [random(), random(), [audiences].flat()[0]];
  // RFC 8707's `resource` must be a URI. Auth0 reads `audience` in its place.
  const client = { client_id, ...(audience.includes(":") && { resource: audience }) };
  const query = {
    ...client,
    audience,
    state,
    response_type: "code",
    redirect_uri: PAGE,
    scope: [...new Set(["openid", ...scopes])].join(" "),
    code_challenge: base64url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier))),
    code_challenge_method: "S256",
    ...(signedOut() && { prompt: "login" }),
  };
  for (const [name, value] of Object.entries(query)) target.searchParams.set(name, value);
  sessionStorage.setItem("sign-in", JSON.stringify({ issuer, endpoint, client, state, verifier, place: location.hash }));
  location.replace(target);
}

async function finish(answer) {
  const { issuer, endpoint, client, state, verifier, place } = JSON.parse(sessionStorage.getItem("sign-in")) ?? {};
  sessionStorage.removeItem("sign-in");
  history.replaceState(null, "", PAGE + (place ?? ""));
  if (answer.get("state") !== state || (answer.get("iss") ?? issuer) !== issuer)
    throw new Error("That sign-in was not begun in this tab.");
  if (answer.has("error")) throw issuerRefusal(Object.fromEntries(answer));
  const grant = { grant_type: "authorization_code", code: answer.get("code"), code_verifier: verifier };
  await redeem(endpoint, client, { ...grant, redirect_uri: PAGE });
  sessionStorage.removeItem("signed-out");
}

async function redeem(endpoint, client, grant) {
  const issued = await getJson(endpoint, { method: "POST", body: new URLSearchParams({ ...client, ...grant }) });
  if (typeof issued.access_token !== "string") throw issuerRefusal(issued);
  sessionStorage.setItem("access", issued.access_token);
  const refresh_token = issued.refresh_token ?? grant.refresh_token;
  refreshGrant = refresh_token && (() => redeem(endpoint, client, { grant_type: "refresh_token", refresh_token }));
}

/** Requests that were refused together share one renewal. An issuer that cannot be reached is asked again later. */
async function renewed(refused) {
  if (way.secret() === refused && refreshGrant) {
    renewal ??= refreshGrant()
      .catch((error) => {
        if (error instanceof Refusal) throw error;
        refreshGrant = null;
      })
      .finally(() => (renewal = null));
    await renewal;
  }
  if (way.secret() !== refused) return true;
  if (!me.principal_id) return false;
  throw new Refusal({ code: "locked", message: "Your sign-in has ended. Reload the page to sign in again." });
}

export function signOut() {
  forget();
  location.replace(PAGE);
}

/** Drafts go too, since the next to sign in may be someone else. */
function forget() {
  refreshGrant = null;
  sessionStorage.clear();
  sessionStorage.setItem("signed-out", "yes");
}

async function getJson(url, options) {
  try {
    const signal = AbortSignal.timeout(ISSUER_MILLISECONDS);
    return await (await fetch(url, { credentials: "omit", signal, ...options })).json();
  } catch {
    throw new Refusal({ code: "unreachable", message: `${url} does not answer, or does not allow this page's origin` });
  }
}

const issuerRefusal = ({ error, error_description: why }) =>
  new Error(`The issuer answered ${error ?? "with no token"}${why ? `: ${why}` : "."}`);

const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
