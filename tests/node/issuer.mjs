// oidc-provider on a free loopback port, which it prints. It gives JWT access tokens for the audience in argv,
// after which may come the address of a console that signs in there.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [audience, page] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const client = { redirect_uris: [], response_types: [] };
const server = createServer().listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(url, {
    jwks: { keys: [key] },
    clients: [
      { ...client, client_id: "backend", client_secret: "secret", grant_types: ["client_credentials"] },
      {
        ...client,
        client_id: "axlrctl",
        token_endpoint_auth_method: "none",
        grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
      },
      { client_id: "console", token_endpoint_auth_method: "none", redirect_uris: [page] },
    ],
    extraTokenClaims: (_, token) => ({ groups: [token.accountId ? "staff" : "backends"] }),
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: () => ({ scope: "agents", audience, accessTokenFormat: "jwt" }),
      },
    },
  });
  server.on("request", provider.callback());
  console.log(`listening ${url}`);
});
