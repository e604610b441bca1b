"""A Llama-shaped decoder layer in four matrix products and five small kernels."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from torch import Tensor, nn

from counterpoint.kernels.interface import AttentionSpec, PagedBatch

# Listed by name, since other families reuse these attribute names for different arithmetic.
_LLAMA_SHAPED = {"llama", "mistral", "qwen2", "qwen3"}

Array = TypeVar("Array")


class Rotary(NamedTuple):
    """What is done to each query and key head before attention: an optional norm, then a rotation."""

    cos: Any  # [1, tokens, head_dim]
    sin: Any
    query_norm: Any | None
    key_norm: Any | None
    epsilon: float


class Product(Protocol[Array]):
    def multiply(self, inputs: Array) -> Array: ...

    def add_to(self, residual: Array, inputs: Array) -> None: ...


class FusedOps(Protocol[Array]):
    """The operations of the layer, on whichever array type a device's kernels take."""

    def view(self, tensor: Tensor) -> Array: ...

    def join(self, linears: Sequence[nn.Linear]) -> Product[Array]:
        """One product whose output is the given layers' outputs side by side."""

    def rms_norm(self, hidden: Array, weight: Array, epsilon: float) -> Array: ...

    def silu_gate(self, gate_up: Array) -> Array: ...

    def rotate_and_attend(self, qkv: Array, rotary: Rotary | None, spec: AttentionSpec, batch: PagedBatch) -> Array: ...


class FusedDecoderLayer(nn.Module, Generic[Array]):
    def __init__(self, layer: Any, spec: AttentionSpec, ops: FusedOps[Array]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.ops, self.spec = ops, spec
        self.epsilon = layer.input_layernorm.variance_epsilon
        self.attention_norm = ops.view(layer.input_layernorm.weight.data)
        self.mlp_norm = ops.view(layer.post_attention_layernorm.weight.data)
        self.query_norm, self.key_norm = (
            ops.view(getattr(attention, name).weight.data) if hasattr(attention, name) else None
            for name in ("q_norm", "k_norm")
        )
        self.qkv = ops.join([attention.q_proj, attention.k_proj, attention.v_proj])
        self.output = ops.join([attention.o_proj])
        self.gate_up = ops.join([mlp.gate_proj, mlp.up_proj])
        self.down = ops.join([mlp.down_proj])

    def forward(
        self, hidden_states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], paged_batch: PagedBatch, **_: Any
    ) -> Tensor:
        """Update `hidden_states` in place."""
        ops = self.ops
        cos, sin = position_embeddings
        rotary = Rotary(ops.view(cos), ops.view(sin), self.query_norm, self.key_norm, self.epsilon)
        hidden = ops.view(hidden_states[0])
        qkv = self.qkv.multiply(ops.rms_norm(hidden, self.attention_norm, self.epsilon))
        self.output.add_to(hidden, ops.rotate_and_attend(qkv, rotary, self.spec, paged_batch))
        gate_up = self.gate_up.multiply(ops.rms_norm(hidden, self.mlp_norm, self.epsilon))
        self.down.add_to(hidden, ops.silu_gate(gate_up))
        return hidden_states


def fuse_layers(model: Any, specs: list[AttentionSpec], ops: FusedOps[Any]) -> None:
    """Swap in fused layers if the model is Llama-shaped."""
    if model.config.model_type in _LLAMA_SHAPED and model.config.hidden_act == "silu":
        layers = model.base_model.layers
        for spec in specs:
            layers[spec.index] = FusedDecoderLayer(layers[spec.index], spec, ops)
