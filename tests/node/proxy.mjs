// Runs a command with {url} replaced by a loopback proxy that adds the client certificate.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";

const { AXLR_URL, AXLR_CA_FILE, AXLR_CERT_FILE, AXLR_KEY_FILE } = process.env;
const tls = { ca: readFileSync(AXLR_CA_FILE), cert: readFileSync(AXLR_CERT_FILE), key: readFileSync(AXLR_KEY_FILE) };

const proxy = http.createServer((request, response) => {
  const headers = { ...request.headers, host: new URL(AXLR_URL).host };
  if (headers.origin === own()) headers.origin = AXLR_URL;
  const upstream = https.request(AXLR_URL, { ...tls, path: request.url, method: request.method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  request.pipe(upstream.on("error", () => response.destroy()));
});
const own = () => `http://127.0.0.1:${proxy.address().port}`;

proxy.listen(0, "127.0.0.1", () => {
  const [command, ...rest] = process.argv.slice(2).map((argument) => argument.replace("{url}", own()));
  spawn(command, rest, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
