"""The scheduler and its pages, with no model: a stand-in writes each token's history where its keys would go."""

from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint.engine.groups import Chunk, Group
from counterpoint.engine.kv_cache import PagePool, room_to_generate
from counterpoint.engine.scheduler import Budget, Scheduler
from counterpoint.protocol.job import Job, Prompt
from counterpoint.protocol.paging import PAGE_SIZE

ROOMY = Budget(rows=64, busy_tokens=64, idle_tokens=256, doubling_depth=10**6)


def make_group(prompts, max_tokens=4, n=1, tenant="", public=0):
    return Group(Job("", [Prompt(list(tokens), public) for tokens in prompts], [], max_tokens, n=n, tenant=tenant))


class Simulation:
    def __init__(self, pages, budget=ROOMY):
        self.scheduler = Scheduler(PagePool(pages), budget)
        self.memory = {}
        self.computed = 0

    @property
    def busy(self):
        return bool(self.scheduler.running or self.scheduler.waiting)

    def step(self):
        step = self.scheduler.schedule()
        chunks = step.chunks + [Chunk(row, len(row.tokens) - 1, len(row.tokens)) for row in step.rows]
        assert bool(chunks) == self.busy, "the scheduler stalled"
        for context, start, end in chunks:
            self.computed += end - start
            for position in range(start, end):
                self.memory[self._slot(context, position)] = context.tokens[: position + 1]
        for context, _, end in chunks:
            assert all(self.memory[self._slot(context, at)] == context.tokens[: at + 1] for at in range(end))
        for group in {choice.group for choice in step.choices}:
            assert set(group.choices) <= set(step.choices), "a group was split"
        for choice in step.choices:
            for context in choice.contexts:
                context.tokens.append(choice.index % 2)
            job = choice.group.job
            if len(choice.contexts[0].tokens) - len(job.prompts[0].tokens) == job.max_tokens:
                self.scheduler.finish(choice)
        held = {page for group in self.scheduler.running for context in group.contexts for page in context.pages}
        assert len(held) + self.scheduler.pool.available == self.scheduler.pool.page_count
        return step

    def run(self, *groups):
        """Finish everything, and return how many tokens that took to compute."""
        before = self.computed
        for group in groups:
            self.scheduler.add(group)
        for _ in range(20_000):
            if not self.busy:
                return self.computed - before
            self.step()
        raise AssertionError("some group never ended")

    @staticmethod
    def _slot(context, position):
        return context.pages[position // PAGE_SIZE], position % PAGE_SIZE


# Few kinds of token, in runs, so that prompts often begin alike.
runs = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([1, 7, 16, 17, 32])), min_size=1, max_size=3)
prompts = runs.map(lambda parts: [token for token, count in parts for _ in range(count)])
arrivals = st.tuples(
    st.just("add"),
    st.lists(prompts, min_size=1, max_size=4),
    st.integers(1, 40),
    st.integers(1, 3),
    st.sampled_from("ab"),
)
actions = st.one_of(arrivals, st.tuples(st.sampled_from(["step", "step", "cancel", "restart"]), st.integers(0, 20)))
budgets = st.builds(Budget, st.integers(1, 24), st.integers(1, 40), st.integers(1, 100), st.integers(20, 1000))


@settings(max_examples=300)
@given(st.integers(4, 40), budgets, st.lists(actions, min_size=5, max_size=25))
def test_every_group_ends_reads_its_own_history_and_leaks_no_page(pages, budget, script):
    simulation, groups = Simulation(pages, budget), []
    scheduler = simulation.scheduler
    for action, *arguments in script:
        if action == "add":
            tokens, wanted, n, tenant = arguments
            room = room_to_generate([Prompt(each, 20) for each in tokens], n, pages)
            if room > 0:
                groups.append(make_group(tokens, min(wanted, room), n, tenant, public=20))
                scheduler.add(groups[-1])
        elif action == "cancel" and groups:
            for choice in list(groups[arguments[0] % len(groups)].choices):
                scheduler.finish(choice)
        elif action == "restart":
            scheduler.schedule()  # a step that never runs
            scheduler.restart()
        else:
            for _ in range(arguments[0]):
                simulation.step()
    simulation.run()
    assert not any(group.choices for group in groups)
    assert sorted(scheduler.pool.take() for _ in range(pages)) == list(range(pages))


def test_a_common_prefix_is_computed_once_for_contexts_and_choices():
    document = list(range(640))
    group = make_group([[*document, 1000 + index] for index in range(6)], max_tokens=1, n=3)
    assert Simulation(100).run(group) == 640 + 6 * 3


def test_requests_that_arrive_together_share_their_prefix():
    assert Simulation(100).run(*(make_group([[*range(640), index]], max_tokens=1) for index in range(5))) == 640 + 5


def test_only_public_pages_cross_tenants():
    simulation = Simulation(100)
    costs = [simulation.run(make_group([range(161)], 1, tenant=tenant, public=40)) for tenant in "aab"]
    assert costs == [161, 1, 161 - 32]


def test_a_later_turn_reuses_the_reply():
    simulation = Simulation(100)
    simulation.run(make_group([range(20)], max_tokens=50))
    assert simulation.run(make_group([[*range(20), *[0] * 50, 7]], max_tokens=1)) == 71 - 64


def test_a_long_prompt_holds_up_neither_streams_nor_short_prompts():
    simulation = Simulation(400)
    stream, long, short = make_group([[1]], 1000), make_group([range(2000)]), make_group([[2] * 30])
    for group in (stream, long, short):
        simulation.scheduler.add(group)
        step = simulation.step()
        assert stream.choices[0] in step.choices
        assert sum(end - start for _, start, end in step.chunks) <= ROOMY.busy_tokens
    assert short.choices[0] in step.choices + simulation.step().choices
    assert long.contexts[0].backlog > 1500


def test_short_prompts_do_not_starve_a_long_one():
    simulation, long = Simulation(4000), make_group([range(640)], 1)
    simulation.scheduler.add(long)
    for index in range(24):
        simulation.scheduler.add(make_group([[1000 + index] * 100], 1))
        simulation.step()
    assert not long.choices


def test_small_groups_pass_a_large_one_that_does_not_fit_but_not_for_ever():
    simulation, large, passed = Simulation(40), make_group([range(600)], 1), 0
    simulation.scheduler.add(make_group([[7] * 40], 30))
    simulation.scheduler.add(large)
    for index in range(200):
        simulation.scheduler.add(small := make_group([[1000 + index] * 20], 3))
        simulation.step()
        passed += bool(large.choices) and small in simulation.scheduler.running
    assert not large.choices
    assert passed > 10
