// Reads through one of npm's clients, and prints each result as a line of JSON.
// Usage: node clients.js apollo|spring URL TOKEN
const [protocol, url, token] = process.argv.slice(2);
const print = (value) => console.log(JSON.stringify(value));

async function apollo() {
  // This client signs nothing, so the token goes in the URL, as Basic authentication.
  const host = url.replace("://", `://${token}@`);
  const namespace = require("ctrip-apollo")({ host, appId: "shop" }).cluster("prod").namespace();
  await namespace.ready();
  namespace.on("change", ({ key, newValue }) => print({ [key]: newValue }));
  print(namespace.config());
}

async function spring() {
  const [user, pass] = token.split(":");
  const config = await require("cloud-config-client").load({
    endpoint: `${url}/spring`,
    name: "shop",
    profiles: ["prod", "eu"],
    auth: { user, pass },
  });
  print(Object.fromEntries(["db.pool", "name", "region"].map((key) => [key, config.get(key)])));
}

({ apollo, spring })[protocol]().catch((error) => {
  console.error(error);
  process.exit(1);
});
