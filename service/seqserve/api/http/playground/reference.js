// The API's reference, drawn from the OpenAPI document. Each route has a form that sends it a request.
import { element, ui } from "./dom.js";
import { headers } from "./server.js";

const api = await (await fetch("openapi.json")).json();
const resolved = (schema) => (schema.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema);
const isFile = (schema) => schema.format === "binary" || schema.contentMediaType || schema.anyOf?.some(isFile);
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

function typeOf(schema) {
  if (schema.anyOf)
    return schema.anyOf
      .filter((each) => each.type !== "null")
      .map(typeOf)
      .join(" or ");
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map((each) => `"${each}"`).join(" | ");
  if (schema.$ref) return resolved(schema).title;
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  return isFile(schema) ? "file" : (schema.type ?? "any");
}

function* nested(schema) {
  if (schema.$ref) yield resolved(schema);
  for (const part of [...(schema.anyOf ?? []), schema.items].filter(Boolean)) yield* nested(part);
}

// A table of an object's fields, the required ones first, then one for each kind of object inside it.
function tables(title, outermost, isRequest) {
  const objects = new Set([outermost]);
  const made = [];
  for (const object of objects) {
    const isRequired = (name) => Boolean(isRequest && object.required?.includes(name));
    const fields = Object.entries(object.properties ?? {}).sort(([a], [b]) => isRequired(b) - isRequired(a));
    const rows = fields.map(([name, field]) => {
      for (const inner of nested(field)) objects.add(inner);
      const initial = isRequest && field.default != null ? `, by default ${JSON.stringify(field.default)}` : "";
      const type = typeOf(field) + (isRequired(name) ? ", required" : initial);
      const cells = [element("td", { className: "quiet" }, type), element("td", {}, ...prose(field.description))];
      return element("tr", {}, element("th", { scope: "row" }, element("code", {}, name)), ...cells);
    });
    made.push(element("h3", {}, object === outermost ? title : object.title), element("table", {}, ...rows));
  }
  return made;
}

// The fields of a request that is tried: its parameters, and its body as JSON or as an upload's required fields.
function controls(parameters, body, isUpload) {
  const labelled = (name, tag, properties) => element("label", {}, name, element(tag, { name, ...properties }));
  const made = parameters.map(({ name, required, example }) =>
    labelled(name, "input", { required, value: example ?? "" }),
  );
  if (isUpload) {
    const type = (name) => (isFile(body.properties[name]) ? "file" : "text");
    made.push(...body.required.map((name) => labelled(name, "input", { required: true, type: type(name) })));
  } else if (body) {
    made.push(labelled("body", "textarea", { value: JSON.stringify(body.examples?.[0] ?? {}, null, 2), rows: 5 }));
  }
  return made;
}

async function send(verb, path, parameters, isUpload, form) {
  const url = new URL(`.${path.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(form.get(name)))}`, location.href);
  for (const { name, in: place } of parameters) {
    if (place === "query" && form.get(name)) url.searchParams.set(name, form.get(name));
  }
  const body = isUpload ? form : form.get("body");
  const response = await fetch(url, { method: verb, headers: { ...headers(body), Accept: "application/json" }, body });
  return `${response.status} ${response.statusText}\n${await response.text()}`;
}

function route(verb, path, { operationId, description, parameters = [], requestBody, responses }) {
  const [type, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
  const [body, isUpload] = [content && resolved(content.schema), type === "multipart/form-data"];
  const answer = element("pre", { role: "status", tabIndex: 0, hidden: true });
  const form = element(
    "form",
    {},
    ...controls(parameters, body, isUpload),
    element("button", { className: "primary" }, "Send"),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    Object.assign(answer, { textContent: "…", hidden: false });
    answer.textContent = await send(verb, path, parameters, isUpload, new FormData(form)).catch(
      (error) => error.message,
    );
  };
  const reply = responses[200];
  const json = reply.content["application/json"]; // a download has none
  return element(
    "details",
    { className: "card route", id: operationId, open: location.hash === `#${operationId}` },
    element("summary", {}, element("code", {}, `${verb} ${path}`), " ", element("span", {}, ...prose(description))),
    element(
      "div",
      {},
      form,
      answer,
      ...(body ? tables(`Request, as ${type}`, body, true) : []),
      ...(json ? tables("Reply", resolved(json.schema)) : []),
      "text/event-stream" in reply.content && element("p", {}, ...prose(reply.description)),
    ),
  );
}

const operations = Object.entries(api.paths).flatMap(([path, verbs]) =>
  Object.entries(verbs).map(([verb, operation]) => [verb.toUpperCase(), path, operation]),
);
ui.routes.append(element("p", {}, ...prose(`Version ${api.info.version}. ${api.info.description}`)));
for (const tag of new Set(operations.map(([, , operation]) => operation.tags[0]))) {
  const own = operations.filter(([, , operation]) => operation.tags[0] === tag);
  ui.routes.append(element("h2", {}, tag), ...own.map((each) => route(...each)));
}
ui.routes.append(
  element("h2", {}, "errors"),
  element(
    "div",
    { className: "card route" },
    element("div", {}, ...tables("Any status but 200", api.components.schemas.Error)),
  ),
);
