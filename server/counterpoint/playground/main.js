// Connecting, the tabs and the question box.
const views = { compare: new Comparison("compare"), sweep: new Sweep("sweep"), chat: new Chat("chat") };
let view = views.compare;

function refresh() {
  for (const each of Object.values(views)) {
    each.panel.hidden = each !== view;
    Object.assign(each.tab, { ariaSelected: each === view, tabIndex: each === view ? 0 : -1 });
  }
  select("#welcome").hidden = Boolean(view.question);
  select("#regenerate").hidden = !view.question || Boolean(view.running);
  select("#send").textContent = view.running ? "Stop" : "Ask";
}

function openView(chosen) {
  view = chosen;
  refresh();
}

async function ask(question, again = false) {
  const page = document.documentElement;
  const toEnd = () => view === views.chat && scrollTo(0, page.scrollHeight);
  const follow = () => page.scrollHeight - innerHeight - scrollY < 80 && toEnd();
  const answering = view.ask(question, again, follow);
  refresh();
  toEnd();
  await answering;
  refresh();
}

async function loadCatalog() {
  const [[model, ...presets], objectives] = await Promise.all([server.list("v1/models"), server.list("v1/objectives")]);
  select("#model").textContent = server.model = model.id;
  balance.offer(objectives, presets);
  views.sweep.offer(objectives.map(({ id }) => id));
}

async function connect() {
  try {
    await loadCatalog();
    select("#key-dialog").close();
    select("#change-key").hidden = !server.key;
    await server.call("ready");
  } catch (error) {
    select("#status").textContent = error.status === 401 ? "" : `${error.message} Trying again…`;
    if (error.status !== 401) return setTimeout(connect, 1000);
    select("#key-dialog .error").textContent = server.key && "That key was not accepted.";
    select("#change-key").hidden = false;
    return select("#key-dialog").showModal();
  }
  balance.set({ helpful: 0.4, humor: 0.6 });
  select("#key-dialog .error").textContent = "";
  select("#status").hidden = true;
  select("#app").hidden = false;
  refresh();
}

select("#key-dialog form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", (server.key = event.target.elements.key.value.trim()));
  connect();
};
select("#change-key").onclick = () => select("#key-dialog").showModal();

Object.values(views).forEach((each, index, all) => {
  each.tab.onclick = () => openView(each);
  each.tab.onkeydown = ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (!step) return;
    openView(all.at((index + step) % all.length));
    view.tab.focus();
  };
});

select("#ask").onsubmit = (event) => {
  event.preventDefault();
  if (view.running) return view.running.abort();
  const question = select("#question").value.trim();
  select("#question").value = "";
  if (question) ask(question);
};
select("#question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!view.running) select("#ask").requestSubmit();
};
select("#regenerate").onclick = () => {
  ask(view.question, true);
  select("#send").focus();
};
for (const example of select("#examples").children) example.onclick = () => ask(example.textContent);
select("#clear").onclick = () => {
  views.chat.clear();
  refresh();
};

setUpEditor(async (name) => {
  await loadCatalog();
  balance.set({ [name]: 1 });
  openView(views.compare);
  if (!view.running) ask(view.question || select("#examples button").textContent);
});
select("#balance").open = matchMedia("(min-width: 761px)").matches;
connect();
