// Makes calls with the TypeScript SDK, and prints all that it saw: client.js CALLS COMMAND...
import { setTimeout as think } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [calls, command, ...args] = process.argv.slice(2);
const seen = [];
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
);
client.setRequestHandler("elicitation/create", ({ params }) => {
  seen.push(params.message);
  return { action: "decline" };
});
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
seen.push(client.getServerVersion(), await client.listTools());
for (const call of JSON.parse(calls)) {
  seen.push(await client.callTool(call, { onprogress() {} }).catch((error) => error.message));
  await think(80);
}
await client.close();
console.log(JSON.stringify(seen));
