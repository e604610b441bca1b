// Writing an objective, with the admin key.
function setUpEditor(onSaved) {
  const dialog = select("#editor");
  const fields = select("form", dialog).elements;
  const path = () => `v1/objectives/${encodeURIComponent(fields.id.value)}`;
  const texts = ["description", "expert", "adversary"];

  select("#write").onclick = () => dialog.showModal();

  // Naming an objective that exists brings up its prompts, unless some were typed already.
  fields.id.onchange = async () => {
    fields.replace.checked = false;
    if (!balance.sliders.has(fields.id.value)) return;
    const objective = await server.call(path()).then((response) => response.json(), () => ({}));
    if (texts.every((name) => !fields[name].value)) for (const name of texts) fields[name].value = objective[name] ?? "";
  };

  select("form", dialog).onsubmit = async (event) => {
    event.preventDefault();
    const body = Object.fromEntries(texts.map((name) => [name, fields[name].value]));
    const headers = fields.replace.checked ? {} : { "If-None-Match": "*" };
    try {
      await server.call(path(), { method: "PUT", body, headers, key: fields.key.value.trim() });
      fields.replace.checked = true; // the next save is an edit of this one
      select(".error", dialog).textContent = "";
      dialog.close();
      await onSaved(fields.id.value);
    } catch (error) {
      select(".error", dialog).textContent = error.message;
    }
  };
}
