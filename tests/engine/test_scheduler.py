"""The scheduler and its pages, with no model: a stand-in writes each token's history where its keys would go."""

import itertools
import pickle
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint.engine.budget import Budget
from counterpoint.engine.generation import UniformNumbers
from counterpoint.engine.kv_cache import PagePool
from counterpoint.engine.loop import Engine
from counterpoint.engine.replay import GivenTokens
from counterpoint.engine.scheduler import Scheduler
from counterpoint.prepare.limits import room_to_generate
from counterpoint.protocol.events import Delta
from counterpoint.protocol.job import Job, Prompt
from counterpoint.protocol.paging import PAGE_SIZE, hash_pages
from counterpoint.steering.predictions import OutputLayer
from counterpoint.text.vocabulary import NoText

ROOMY = Budget(contexts=64, busy_tokens=64, idle_tokens=256, doubling_depth=10**6)
_job_ids = map(str, itertools.count())


def make_job(prompts, max_tokens=4, n=1, tenant="", public_len=0):
    hashed = [Prompt(list(tokens), public_len, hash_pages(list(tokens), public_len, tenant)) for tokens in prompts]
    return Job(next(_job_ids), hashed, list(prompts[0]), max_tokens, n=n, tenant=tenant)


class Simulation:
    """The engine's runner and its sampler. A choice's reply is its index's parity, over and over."""

    output_layer = OutputLayer(None, None, None)

    def __init__(self, pages, budget=ROOMY, overlap=False):
        self.engine = Engine(self, Scheduler(PagePool(pages), budget), NoText(), overlap, sampler=self.sample)
        self.scheduler = self.engine.scheduler
        self.memory, self.lengths = {}, {}
        self.computed = 0
        self.last_step = None

    def run(self, step, previous_samples):
        """The row of each token that wants logits is the history that its pages hold."""
        self.last_step, written = step, []
        for (source, target), offset in itertools.product(step.page_copies, range(PAGE_SIZE)):
            self.memory[target, offset] = self.memory[source, offset]
        for span in step.spans:
            tokens = list(span.token_ids)
            if span.pending_sample is not None:
                tokens[-1] = int(previous_samples[span.pending_sample])
            history = [*self._read(span, span.start), *tokens]
            for position in range(span.start, span.end):
                self.memory[self._slot(span, position)] = history[: position + 1]
            written.append(history)
            self.computed += len(tokens)
        for span, history in zip(step.spans, written, strict=True):
            assert all(self.memory[self._slot(span, at)] == history[: at + 1] for at in range(span.end))
        return [
            history[: span.end - span.logit_count + 1 + row]
            for span, history in zip(step.spans, written, strict=True)
            for row in range(span.logit_count)
        ]

    def sample(self, inputs, histories, _output_layer, _eos_ids):
        given = []
        for each in inputs:
            token, draft = each.rows.choice % 2, each.rows.draft
            reply = [token] * sum(each.token_counts.values())
            for prompt, first in zip(each.job.prompts, each.rows.first_rows, strict=True):
                for row in range(len(draft) + 1) if first is not None else ():
                    assert histories[first + row] == [*prompt.token_ids, *reply, *draft[:row]]
            given.append([*itertools.takewhile(token.__eq__, draft), token])
        return GivenTokens(given)

    def step(self):
        self.last_step, was_in_flight = None, self.engine._in_flight
        was_busy, events = self.engine.busy, self.engine.step()
        assert all(isinstance(event, Delta) for event in events), events
        assert self.last_step or was_in_flight or not was_busy, "the scheduler stalled"
        for event in events:
            self.lengths[event.job_id, event.choice] = self.lengths.get((event.job_id, event.choice), 0) + 1
        held = {page for group in self.scheduler.running for context in group.contexts for page in context.pages}
        assert len(held) + self.scheduler.pool.available == self.scheduler.pool.page_count
        return self.last_step

    def finish(self, *jobs):
        """Finish everything, and return how many tokens that took to compute."""
        before = self.computed
        for job in jobs:
            self.engine.add(job)
        for _ in range(20_000):
            if not self.engine.busy:
                return self.computed - before
            self.step()
        raise AssertionError("some group never ended")

    def group_of(self, job):
        return self.engine._groups.get(job.id)

    def _read(self, span, length):
        return self.memory[self._slot(span, length - 1)] if length else []

    @staticmethod
    def _slot(span, position):
        return span.pages[position // PAGE_SIZE], position % PAGE_SIZE


@pytest.fixture(autouse=True)
def failures_surface(monkeypatch):
    """The engine would take a failed assertion for a job's fault, and try the step again."""

    def reraise(_engine, _step, error):
        raise error

    monkeypatch.setattr(Engine, "_recover", reraise)


# Few kinds of token, in runs, so that prompts often begin alike.
runs = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([1, 7, 16, 17, 32])), min_size=1, max_size=3)
prompts = runs.map(lambda parts: [token for token, count in parts for _ in range(count)])
arrivals = st.tuples(
    st.just("add"),
    st.lists(prompts, min_size=1, max_size=4),
    st.integers(1, 40),
    st.integers(1, 3),
    st.sampled_from("ab"),
    st.sampled_from([0, 7, 16, 20]),
)
KINDS = ["step", "step", "cancel", "never run", "draft", "lag", "end early"]
actions = st.one_of(arrivals, st.tuples(st.sampled_from(KINDS), st.integers(0, 20)))
budgets = st.builds(Budget, st.integers(1, 24), st.integers(1, 40), st.integers(1, 100), st.integers(20, 1000))


def disturb(simulation, action, number):
    choices = [choice for group in simulation.scheduler.running for choice in group.choices.values()]
    for choice in choices[number % 2 :: 2]:
        last = choice.contexts[-1]
        if action == "draft" and not simulation.engine.overlap:
            choice.draft = (*[choice.index % 2] * number, 1, 0, 0)
        elif action == "lag" and len(choice.contexts) > 1:
            last.paused = not last.paused
        elif action == "end early" and len(choice.contexts) > 1:
            simulation.scheduler.end_context(choice, last)
    for _ in range(1 + number % 3):
        simulation.step()


@settings(max_examples=300)
@given(st.integers(4, 40), budgets, st.booleans(), st.lists(actions, min_size=5, max_size=25))
def test_every_group_ends_reads_its_own_history_and_leaks_no_page(pages, budget, overlap, script):
    simulation, jobs = Simulation(pages, budget, overlap), []
    for action, *arguments in script:
        if action == "add":
            tokens, wanted, n, tenant, public_len = arguments
            job = make_job(tokens, wanted, n, tenant, public_len)
            if (room := room_to_generate(job.prompts, n, pages)) > 0:
                jobs.append(replace(job, max_tokens=min(wanted, room)))
                simulation.engine.add(jobs[-1])
        elif action == "cancel" and jobs:
            simulation.engine.cancel(jobs.pop(arguments[0] % len(jobs)).id)
        elif action == "never run" and not overlap:
            simulation.scheduler.schedule()
        elif action == "step":
            for _ in range(arguments[0]):
                step = simulation.step()
                for job_id in {rows.job_id for rows in step.choices} if step else ():
                    group, stepped = simulation.engine._groups.get(job_id), {each[:2] for each in step.choices}
                    assert not group or {(job_id, index) for index in group.choices} <= stepped, "a group was split"
        else:
            disturb(simulation, action, *arguments)
    simulation.finish()
    assert all(simulation.lengths[job.id, choice] == job.max_tokens for job in jobs for choice in range(job.n))
    assert sorted(simulation.scheduler.pool.allocate() for _ in range(pages)) == list(range(pages))


def test_a_step_is_plain_data_that_later_steps_leave_alone():
    simulation = Simulation(100)
    simulation.engine.add(make_job([range(40), range(5, 20)], max_tokens=30, n=2))
    step = simulation.step()
    frozen = pickle.dumps(step)
    simulation.finish()
    assert pickle.dumps(step) == frozen
    assert b"counterpoint.engine" not in frozen
    assert [rows.first_rows for rows in step.choices] == [(0, 2), (1, 3)]


def test_a_rejected_draft_is_never_offered_for_sharing():
    simulation, job = Simulation(100), make_job([range(10)], max_tokens=3)
    simulation.engine.add(job)
    simulation.group_of(job).choices[0].draft = (0, *[7] * 30)
    simulation.step()
    assert simulation.lengths[job.id, 0] == 2
    simulation.finish()
    assert simulation.finish(make_job([[*range(10), 0, *[7] * 30]], max_tokens=1)) == 41


def test_a_context_that_lags_costs_nothing_until_it_catches_up():
    simulation, job = Simulation(100), make_job([range(10), range(50, 90)], max_tokens=6)
    simulation.engine.add(job)
    (lagging := simulation.group_of(job).contexts[1]).paused = True
    assert [simulation.step().choices[0].first_rows for _ in range(5)] == [(0, None)] * 5
    assert simulation.computed == 10 + 4
    lagging.paused = False
    assert simulation.finish() == 1 + 40 + 5


def test_random_numbers_depend_on_the_seed_and_the_position_alone():
    in_order = [UniformNumbers(7, 0).at(position) for position in range(20)]
    numbers = UniformNumbers(7, 0)
    assert [numbers.at(position) for position in (19, 3, 3, 0)] == [in_order[each] for each in (19, 3, 3, 0)]
    assert len({*in_order, UniformNumbers(7, 1).at(0), UniformNumbers(8, 0).at(0)}) == 22


def test_a_common_prefix_is_computed_once_for_contexts_and_choices():
    document = list(range(640))
    job = make_job([[*document, 1000 + index] for index in range(6)], max_tokens=1, n=3)
    assert Simulation(100).finish(job) == 640 + 6 * 3


def test_requests_that_arrive_together_share_their_prefix():
    assert Simulation(100).finish(*(make_job([[*range(640), index]], max_tokens=1) for index in range(5))) == 640 + 5


def test_an_objective_prompt_is_computed_once_to_its_last_token():
    simulation, prompt = Simulation(100), list(range(27))
    jobs = [make_job([prompt + [100 + index] * 9], 1, public_len=27) for index in range(2)]
    other_ending = make_job([[*prompt[:-1], 99, *[100] * 9]], 1, public_len=27)
    assert list(map(simulation.finish, [*jobs, other_ending])) == [27 + 9, 9, 27 - 16 + 9]


def test_only_public_tokens_cross_tenants():
    simulation = Simulation(100)
    costs = [simulation.finish(make_job([range(161)], 1, tenant=tenant, public_len=40)) for tenant in "aab"]
    assert costs == [161, 1, 161 - 40]


def test_a_later_turn_reuses_the_reply():
    simulation = Simulation(100)
    simulation.finish(make_job([range(20)], max_tokens=50))
    assert simulation.finish(make_job([[*range(20), *[0] * 50, 7]], max_tokens=1)) == 71 - 64


def test_a_long_prompt_holds_up_neither_streams_nor_short_prompts():
    simulation = Simulation(400)
    stream, long, short = make_job([[1]], 1000), make_job([range(2000)]), make_job([[2] * 30])
    for job in (stream, long, short):
        simulation.engine.add(job)
        step = simulation.step()
        assert stream.id in [rows.job_id for rows in step.choices]
        assert step.prefill_len <= ROOMY.busy_tokens
    assert short.id in [rows.job_id for rows in (*step.choices, *simulation.step().choices)]
    assert simulation.group_of(long).contexts[0].prefill_len > 1500


def test_short_prompts_do_not_starve_a_long_one():
    simulation, long = Simulation(4000), make_job([range(640)], 1)
    simulation.engine.add(long)
    for index in range(24):
        simulation.engine.add(make_job([[1000 + index] * 100], 1))
        simulation.step()
    assert not simulation.group_of(long)


def test_small_groups_pass_a_large_one_that_does_not_fit_but_not_for_ever():
    simulation, large, passed = Simulation(40), make_job([range(600)], 1), 0
    simulation.engine.add(make_job([[7] * 40], 30))
    simulation.engine.add(large)
    for index in range(200):
        simulation.engine.add(small := make_job([[1000 + index] * 20], 3))
        simulation.step()
        passed += bool(simulation.group_of(large)) and simulation.group_of(small) in simulation.scheduler.running
    assert not simulation.group_of(large)
    assert passed > 10
