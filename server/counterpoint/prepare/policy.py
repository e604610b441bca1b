"""What the operator decides for every request: a default preference, floors under some weights, and a ceiling."""

import math
from collections.abc import Collection

from pydantic import ValidationError

from counterpoint.errors import RequestError, StartupError, quoted
from counterpoint.objectives.files import NAME, Objective
from counterpoint.objectives.preference import MIN_SHARE, parse_weights, shares_of
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.schemas import dictates_text, reply_schema
from counterpoint.protocol.request import Request, Steering
from counterpoint.settings import EngineSettings


class Policy:
    def __init__(self, settings: EngineSettings, registry: Registry) -> None:
        catalog, built_in = registry.catalog, registry.built_in.keys()
        self._vector, self.max_tokens = settings.vector, settings.max_tokens
        flag = "--vector"
        try:
            shares_of([1] * len(self._vector), catalog.objectives, self._vector)
            flag = "--default-preference"
            self.default = catalog.weights_named(settings.default_preference) if settings.default_preference else None
            if self.default is not None:
                shares_of(self.default, catalog.objectives, ())
            flag = "--min-weight"
            self.floors = parse_weights(",".join(settings.min_weight)) if settings.min_weight else {}
            if self.floors:
                self._check_floors(catalog.objectives)
        except RequestError as error:
            raise StartupError(f"{flag}: {str(error).removeprefix('preference: ')}") from None
        self.needed = {*self.floors} | ({*(self.default or ()), *self._vector} - built_in)  # files that must not go
        self.default_steering = Steering(rule=settings.default_rule)
        self._allow_inline = settings.allow_inline_objectives

    def _check_floors(self, names: Collection[str]) -> None:
        shares_of(self.floors, names, ())
        if min(self.floors.values()) < MIN_SHARE or math.fsum(self.floors.values()) > 1:
            raise RequestError(f"each floor must be at least {MIN_SHARE}, and together they may not pass 1.")
        if self.default is None:
            raise RequestError("a floor needs --default-preference, so that no request goes unsteered.")

    def objectives_for(self, request: Request, registered: dict[str, Objective]) -> dict[str, Objective]:
        """The registered objectives, and those that the request brings."""
        if not request.objectives:
            return registered
        if self.floors or not self._allow_inline:
            cause = "it sets a minimum weight" if self.floors else "it was started without --allow-inline-objectives"
            raise RequestError(
                f"This server takes no prompt pairs in 'objectives': {cause}. Weights go in 'preference'.", "objectives"
            )
        for name in request.objectives:
            if name in registered or not NAME.fullmatch(name):
                raise RequestError(f"objectives: {quoted(name)} is taken, or is not a lower-case name.", "objectives")
            if not isinstance(request.preference, dict) or name not in request.preference:
                raise RequestError(f"objectives: '{name}' has no weight in 'preference'.", "objectives")
        return registered | request.objectives

    def steering(self, request: Request) -> Steering:
        """The request's settings, with the default rule if it names none."""
        given = request.steering.model_dump(exclude_unset=True) if request.steering else {}
        try:
            return Steering.model_validate({"rule": self.default_steering.rule} | given)
        except ValidationError as error:
            raise RequestError(f"steering: {RequestError.from_validation(error)}", "steering") from None

    def shares(self, request: Request, names: Collection[str]) -> dict[str, float]:
        """The weights to apply; none for a plain request."""
        preference = self.default if request.preference is None else request.preference
        if preference is None:
            if request.steering is not None:
                raise RequestError("'steering' needs a 'preference' to steer by.", "steering")
            return {}
        if self.floors:
            _refuse_other_scores(request, self.steering(request), self.default_steering)
            _refuse_dictated_text(request)
        return raise_to_floors(shares_of(preference, names, self._vector), self.floors)


def raise_to_floors(shares: dict[str, float], floors: dict[str, float]) -> dict[str, float]:
    """Lift shares to their floors and scale the others to fit, which may push more of them below theirs."""
    result, fixed = shares, dict[str, float]()
    while low := {name: floor for name, floor in floors.items() if result.get(name, 0) < floor}:
        fixed |= low
        free = {name: share for name, share in shares.items() if name not in fixed}
        left, total = 1 - math.fsum(fixed.values()), math.fsum(free.values())
        result = {name: share * left / total for name, share in free.items()} | fixed
    return {name: share for name, share in result.items() if share >= MIN_SHARE} if fixed else shares


def _refuse_other_scores(request: Request, steering: Steering, defaults: Steering) -> None:
    if changed := [name for name, value in steering if name != "trace" and value != getattr(defaults, name)]:
        param = f"steering.{changed[0]}"
        raise RequestError(f"This server sets a minimum weight, which locks '{param}'.", param)
    # A negative penalty is a positive bias on whatever the conversation holds.
    biases = {
        "logit_bias": max(request.logit_bias.values(), default=0),
        "presence_penalty": -request.presence_penalty,
        "frequency_penalty": -request.frequency_penalty,
        "repetition_penalty": 1 - (request.repetition_penalty or 1),
    }
    for name, bias in biases.items():
        if bias > 0:
            raise RequestError(f"This server sets a minimum weight, so '{name}' may not favour tokens.", name)


def _refuse_dictated_text(request: Request) -> None:
    """No weight has a say in words that the client writes for the model."""
    if request.prefill is not None or request.add_generation_prompt is False:
        raise RequestError("This server sets a minimum weight, so a reply has to start a new turn.", "messages")
    enforced = [("tools", tool.parameters) for tool in request.callable_tools() if tool.strict or request.forces_a_call]
    for param, schema in [("response_format", reply_schema(request.response_format)), *enforced]:
        if schema and dictates_text(schema):
            rule = "a schema may have no pattern, and no key or fixed value of more than four words"
            raise RequestError(f"This server sets a minimum weight, so {rule}.", param)
