"""A Llama-shaped decoder layer as four matrix products and attention, with the small operations folded into them."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from torch import Tensor, nn

from counterpoint.kernels.interface import AttentionSpec, PagedBatch
from counterpoint.kernels.linears import is_quantized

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

    def join(self, linears: Sequence[nn.Linear], norm: Any = None, gated: bool = False) -> Product[Array]:
        """One product for layers with the same input, which first passes through the RMS `norm` if there is one.

        Their outputs lie side by side or, if `gated`, become silu(first) * second.
        """

    def rotate_and_attend(self, qkv: Array, rotary: Rotary | None, spec: AttentionSpec, batch: PagedBatch) -> Array: ...


class FusedDecoderLayer(nn.Module, Generic[Array]):
    def __init__(self, layer: Any, spec: AttentionSpec, ops: FusedOps[Array]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.ops, self.spec = ops, spec
        self.epsilon = layer.input_layernorm.variance_epsilon
        self.query_norm, self.key_norm = (
            ops.view(getattr(attention, name).weight.data) if hasattr(attention, name) else None
            for name in ("q_norm", "k_norm")
        )
        self.qkv = ops.join([attention.q_proj, attention.k_proj, attention.v_proj], layer.input_layernorm)
        self.output = ops.join([attention.o_proj])
        self.gate_up = ops.join([mlp.gate_proj, mlp.up_proj], layer.post_attention_layernorm, gated=True)
        self.down = ops.join([mlp.down_proj])

    def forward(
        self, hidden_states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], paged_batch: PagedBatch, **_: Any
    ) -> Tensor:
        """Update `hidden_states` in place."""
        ops = self.ops
        cos, sin = position_embeddings
        rotary = Rotary(ops.view(cos), ops.view(sin), self.query_norm, self.key_norm, self.epsilon)
        hidden = ops.view(hidden_states[0])
        self.output.add_to(hidden, ops.rotate_and_attend(self.qkv.multiply(hidden), rotary, self.spec, paged_batch))
        self.down.add_to(hidden, self.gate_up.multiply(hidden))
        return hidden_states


def fuse_layers(model: Any, specs: list[AttentionSpec], ops: FusedOps[Any]) -> None:
    """Swap in fused layers if the model is Llama-shaped, and its weights are not another library's to read."""
    if model.config.model_type in _LLAMA_SHAPED and model.config.hidden_act == "silu":
        layers = model.base_model.layers
        for spec in specs:
            if not any(map(is_quantized, layers[spec.index].modules())):
                layers[spec.index] = FusedDecoderLayer(layers[spec.index], spec, ops)
