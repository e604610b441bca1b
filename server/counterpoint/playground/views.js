// What a question becomes in each view: the requests to send, and what stays on the page.
const asked = (content) => ({ role: "user", content });

class View {
  question = "";
  running = null; // an AbortController while replies stream

  constructor(id) {
    this.panel = select(`#${id}`);
    this.tab = select(`#${id}-tab`);
    this.list = select(".replies", this.panel);
  }

  async ask(question, again, onToken) {
    this.question = question;
    this.running = new AbortController();
    // One seed for all, so that only the balance differs between them.
    const seed = Math.floor(Math.random() * 1e6);
    const messages = [...this.makeRoom(again), asked(question)];
    const replies = this.preferences().map((each) => new Reply(balance.request(messages, each, seed)));
    this.list.append(element("p", { className: "question" }, question), ...replies.map((reply) => reply.node));
    await Promise.all(replies.map((reply) => reply.run(this.running.signal, onToken)));
    this.running = null;
  }

  // Returns the messages that come before the question.
  makeRoom() {
    this.list.replaceChildren();
    return [];
  }
}

class Comparison extends View {
  preferences = () => [{}, balance.shares()];
}

class Sweep extends View {
  offer(names) {
    for (const [menu, usual] of [[select("#sweep-from"), "formal"], [select("#sweep-to"), "simple"]]) {
      const chosen = menu.value || usual;
      menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
    }
  }

  preferences() {
    const [from, to] = [select("#sweep-from").value, select("#sweep-to").value];
    return [0, 0.25, 0.5, 0.75, 1].map((share) => {
      const weights = from === to ? [[from, 1]] : [[from, 1 - share], [to, share]];
      return Object.fromEntries(weights.filter(([, weight]) => weight));
    });
  }
}

class Chat extends View {
  preferences = () => [balance.shares()];

  makeRoom(again) {
    if (again) [...this.list.children].slice(-2).forEach((node) => node.remove());
    const questions = [...this.list.querySelectorAll(".question")];
    return questions.flatMap((question) => {
      const content = select(".text", question.nextElementSibling).textContent;
      return content ? [asked(question.textContent), { role: "assistant", content }] : [];
    });
  }

  clear() {
    this.running?.abort();
    this.question = "";
    this.list.replaceChildren();
  }
}
