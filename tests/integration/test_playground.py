"""The playground in headless Chromium, against a real server."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support.calls import DECLINED
from support.models import SMOL
from support.servers import serving, wait_until

AWKWARD = """It's <img src=x onerror="document.title='run'"> $HOME `id` \\n "true" é😀\nand a second line?"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--admin-key", "boss", "--objectives", tmp_path_factory.mktemp("objectives"), "--kv-cache-gib", 0.3]
    with serving(SMOL, *flags, key="secret") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or pytest.fail("chromium is not installed")
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-quic"], chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def locked(browser, server):
    """It fails on a script error, a breach of the page's policy, or a request to anywhere else."""
    page, problems = browser.new_context(permissions=["clipboard-read"]).new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
    page.goto(server.url)
    yield page
    page.context.close()
    assert problems == []


@pytest.fixture
def page(locked):
    locked.get_by_label("API key").fill("secret")
    locked.keyboard.press("Enter")
    locked.get_by_text("More settings").click()
    locked.get_by_label("Most tokens").fill("12")
    return locked


def finished(page):
    expect(page.get_by_role("button", name="Regenerate", exact=True)).to_be_visible()
    return page.locator("section:visible article")


def ask(page, question="What is a tide?"):
    """The replies, and the last request's body."""
    page.get_by_label("Your question").fill(question)
    with page.expect_request("**/chat/completions") as sent:
        page.keyboard.press("Enter")
    return finished(page), sent.value.post_data_json


def test_it_asks_for_the_key_until_it_is_right(locked):
    locked.get_by_label("API key").fill("wrong")
    locked.keyboard.press("Enter")
    expect(locked.get_by_text("That key was not accepted")).to_be_visible()
    locked.get_by_label("API key").fill("secret")
    locked.keyboard.press("Enter")
    expect(locked.get_by_text(SMOL)).to_be_visible()
    locked.reload()
    expect(locked.get_by_role("slider", name="humor")).to_be_visible()


def test_it_waits_for_a_model_that_is_loading(page):
    page.route("**/ready", lambda route: route.fulfill(status=503, json={"error": {"message": "Still loading."}}))
    page.reload()
    expect(page.get_by_role("status").first).to_contain_text("Still loading.")
    page.unroute("**/ready")
    expect(page.get_by_label("Your question")).to_be_visible()


def test_sliders_are_shares_and_reach_the_request(page):
    page.get_by_role("button", name="witty").click()
    expect(page.get_by_role("button", name="witty")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("slider", name="formal").press("End")
    page.get_by_role("slider", name="strength").fill("4")
    assert [each for each in page.locator("#sliders output").all_inner_texts() if each != "0%"] == ["50%", "30%", "20%"]
    page.get_by_role("tab", name="Chat").click()
    _, body = ask(page)
    assert body["preference"] == {"formal": 0.5, "helpful": 0.3, "humor": 0.2}
    assert (body["steering"].get("rule"), body["steering"]["strength"]) == (None, 4)


def test_compare_shows_plain_beside_steered_with_the_servers_figures(page, server):
    replies, body = ask(page)
    plain, steered = replies.all()
    expect(plain.locator("header")).to_have_text("Plain")
    expect(steered.locator("footer")).to_contain_text(re.compile(r"first token \d+\.\d+ s · \d+\.\d tokens/s"))
    assert plain.locator(".text span").count() == 0
    steering = {"preference": {"helpful": 0.4, "humor": 0.6}, "steering": {"trace": True}, "stream": False}
    (choice,) = server.http.post("/v1/chat/completions", json=body | steering).json()["choices"]
    assert steered.locator(".text").text_content() == choice["message"]["content"]

    steered.locator(".text span").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text(f"{choice['trace'][0]['objectives']['humor']:+.2f}")
    steered.locator(".text").focus()
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tooltip")).to_contain_text(f"{choice['trace'][1]['objectives']['helpful']:+.2f}")
    colours = steered.locator(".text span").evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert len(set(colours)) > 2


def test_a_guarded_reply_says_that_the_balance_was_set_aside(page):
    replies, _ = ask(page, DECLINED)
    expect(replies.last.locator("header")).to_contain_text("Balance set aside")


def test_a_sweep_streams_five_weights_at_once_and_stops(page, server):
    page.get_by_label("Most tokens").fill("1000")
    page.get_by_role("tab", name="Compare").press("ArrowRight")
    page.get_by_label("To", exact=True).select_option("helpful")
    page.get_by_label("Your question").fill("Write a long essay on the history of Rome.")
    page.keyboard.press("Enter")
    expect(page.locator("#sweep article[aria-busy=true]:has(.text span)")).to_have_count(5)
    page.get_by_role("button", name="Stop").click()
    expect(finished(page).locator("header").nth(1)).to_have_text("formal 75%helpful 25%")
    expect(page.get_by_text("stopped").first).to_be_visible()
    wait_until(server.is_idle, 5)


def test_chat_keeps_its_turns_as_text_and_regenerates_the_last(page):
    page.get_by_role("tab", name="Chat").click()
    first = ask(page, AWKWARD)[0].locator(".text").text_content()
    _, body = ask(page, "And why?")
    assert [each["content"] for each in body["messages"]] == [AWKWARD, first, "And why?"]
    assert (page.locator("main img").count(), page.title()) == (0, "Counterpoint")

    page.get_by_role("button", name="brief").click()
    with page.expect_request("**/chat/completions") as again:
        page.get_by_role("button", name="Regenerate").click()
    assert again.value.post_data_json["messages"] == body["messages"]
    expect(finished(page).locator("header")).to_have_text([re.compile("humor"), re.compile("concise")])


def test_refusals_and_lost_connections_are_shown_and_a_models_markup_stays_text(page):
    expect(ask(page, "word " * 9000)[0].last.get_by_role("alert")).to_contain_text("maximum context length")
    chunk = {"choices": [{"delta": {"content": AWKWARD}, "trace": [{"objectives": {"humor": 1}}]}]}
    page.route("**/completions", lambda route: route.fulfill(body=f"data: {json.dumps(chunk)}\n\n"))
    replies, _ = ask(page)
    expect(replies.last.get_by_role("alert")).to_contain_text("connection was lost")
    assert replies.locator(".text").all_text_contents() == [AWKWARD] * 2


def test_each_copied_snippet_runs_and_gets_the_same_reply(page):
    steered = ask(page, AWKWARD)[0].last
    steered.get_by_role("button", name="Copy as code").click()
    runners = {"curl": ["sh"], "Python": [sys.executable, "-"], "JavaScript": ["node", "--input-type=module"]}
    options = {"cwd": Path(__file__).parents[2] / "examples/clients", "text": True}
    for language, command in runners.items():
        page.get_by_role("button", name=language).click()
        page.get_by_role("button", name="Copy", exact=True).click()
        code = page.evaluate("navigator.clipboard.readText()")
        assert "secret" not in code
        output = subprocess.check_output(
            command, input=code, env=os.environ | {"COUNTERPOINT_API_KEY": "secret"}, **options
        )
        text = json.loads(output)["choices"][0]["message"]["content"] if language == "curl" else output[:-1]
        assert text == steered.locator(".text").text_content()


def test_an_objective_is_written_and_tried_with_the_admin_key(page, server):
    page.get_by_role("button", name="Write an objective").click()
    fields = {"Description": "<b>Salty.</b>", "Expert": "You are a captain.", "Adversary": "You are a clerk."}
    for label, text in fields.items():
        page.get_by_label(label).last.fill(text)
    for name, key, refusal in [("captain", "secret", "needs the admin key"), ("humor", "boss", "exists already")]:
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#editor .error")).to_contain_text(refusal)
    page.get_by_label("Name", exact=True).fill("captain")
    page.keyboard.press("Enter")
    expect(finished(page).last.locator("header")).to_have_text("captain 100%")
    expect(page.get_by_text("<b>Salty.</b>")).to_be_visible()
    assert server.http.delete("/v1/objectives/captain", headers={"Authorization": "Bearer boss"}).is_success


def test_it_fits_a_phone_in_light_and_dark(page):
    page.set_viewport_size({"width": 340, "height": 700})
    ask(page, "a" * 300)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
