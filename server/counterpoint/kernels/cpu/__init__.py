"""CPU kernels in Numba.

Activations are float32; weights and the cache are stored in the model's dtype. No row's arithmetic
depends on the rows beside it, so a token's logits are the same bits in any batch.
"""
