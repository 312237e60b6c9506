// What both pages need of the DOM. Whatever users and models wrote goes in as text, never as HTML.
export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A labelled control: a list if `entries` maps values to labels, and otherwise an input.
export function field(label, properties, entries) {
  const options = Object.entries(entries ?? {}).map(([value, text]) => new Option(text, value));
  return element("label", {}, `${label} `, element(entries ? "select" : "input", properties, ...options));
}

// A list that has not changed is left alone, since it may be open.
export function offer(select, entries, wanted = select.value) {
  const present = [...select.options].map((option) => [option.value, option.label]);
  if (JSON.stringify(present) !== JSON.stringify(entries)) {
    select.replaceChildren(...entries.map(([value, label]) => new Option(label, value)));
  }
  select.selectedIndex = Math.max(
    entries.findIndex(([value]) => value === wanted),
    0,
  );
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const names = new Intl.DisplayNames(["en"], { type: "language", languageDisplay: "standard" });

export function languageName(code) {
  try {
    return names.of(code);
  } catch {
    return code; // a model's own code need not be a language's
  }
}
